// Divides a pattern's entries between tiles and lists, on a GPU: first their counts, and once the
// host has read the totals, the arrays. Every call only queues. Atomics only count, so nothing
// depends on the order of the threads.
#pragma once

#include <cstdint>

#include "ops/attention/cuda/entries.h"
#include "ops/attention/split_rule.h"

namespace skerry::attention::gpu {

/// Lines with their listed entries, or blocks of lines with their tiles.
struct Groups {
  Buffer<int64_t> starts;
  Buffer<int32_t> piece_starts;
  int64_t per_member;
  bool hold_tiles;
};

struct GroupTotals {
  int64_t items;
  int32_t pieces;
  int32_t most_pieces;  ///< In any one member.
};

template <class T>
struct ListsAndStrips {
  T lists;
  T strips;
};

/// The arrays are by `Lines`.
struct Totals {
  int64_t entries;
  int64_t shapes;
  ListsAndStrips<GroupTotals> sides[2];
};

struct Census {
  SplitRule rule;
  int64_t members;
  Buffer<int64_t> shape_starts;  ///< By block of rows.
  ListsAndStrips<Groups> sides[2];
};

/// `totals` is on the device, and starts as zeros.
Census take_census(const Context& context, const PatternShape& shape, const Entries& entries,
                   const SplitRule& rule, Totals* totals);

/// The rest of a layout's arrays.
struct Items {
  Buffer<Tile> tiles;
  Buffer<int32_t> neighbours;
  Buffer<int64_t> entries;
  ListsAndStrips<Buffer<Piece>> pieces;
  Buffer<TileShape> shapes = {};  ///< The transpose uses those of the rows.
};

Items deal_out(const Context& context, const PatternShape& shape, const Entries& entries,
               const Census& census, const Totals& totals);

Items transpose(const Context& context, const Items& by_row, const Census& census,
                const Totals& totals);

}  // namespace skerry::attention::gpu
