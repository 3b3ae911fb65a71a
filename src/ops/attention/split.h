// Divides a pattern's entries between dense tiles and lists, on the host.
#pragma once

#include <cstdint>
#include <vector>

#include "ops/attention/layout.h"
#include "ops/attention/runs.h"
#include "ops/attention/split_rule.h"

namespace skerry::attention {

struct Cuts {
  int64_t most = 0;  ///< In any one member.
  std::vector<int32_t> starts = {};
  std::vector<Piece> pieces = {};
};

/// The arrays of a `Layout` that differ between a matrix and its transpose.
struct Side {
  int64_t lines = 0;
  int64_t others = 0;
  std::vector<int64_t> tile_starts = {};
  std::vector<Tile> tiles = {};
  std::vector<int64_t> list_starts = {};
  std::vector<int32_t> neighbours = {};
  std::vector<int64_t> entries = {};
  Cuts hubs = {};
  Cuts strips = {};
};

struct Split {
  Side by_row;
  std::vector<TileShape> shapes;
};

Split split(const Runs& runs, int64_t members, int64_t rows, int64_t columns,
            const SplitRule& rule);

Side transpose(const Side& by_row, int64_t members, const SplitRule& rule);

}  // namespace skerry::attention
