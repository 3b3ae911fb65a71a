// The CPU's layouts of a set of pairs. Everything here is built in the calling thread.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>

#include "base/math.h"
#include "ops/conv/plan.h"
#include "skerry/runtime/buffer.h"

namespace skerry::conv {

/// A tile's sums for one strip take 128 KiB, which leaves most of an L2 cache to its inputs.
inline constexpr int64_t kTileRows = 512;

/// Pairs by target tile, then by kernel offset. A tile is `kTileRows` positions of the target side,
/// so its sites are near each other, and share their sources, however the rows are ordered.
struct Tiles {
  int64_t count() const { return ceil_div(targets->size(), kTileRows); }
  int64_t rows_in(int64_t tile) const {
    return std::min(kTileRows, targets->size() - tile * kTileRows);
  }

  /// Offset q of the tile has the pairs from entry q up to entry q + 1.
  const int64_t* starts_of(int64_t tile) const { return starts.data() + tile * offsets; }

  int32_t target_row(int64_t tile, int64_t slot) const {
    return targets->row_at(tile * kTileRows + slot);
  }

  std::shared_ptr<const Sites> targets;
  int64_t offsets = 0;
  Buffer<int64_t> starts;
  Buffer<int32_t> sources;     ///< Rows.
  Buffer<uint16_t> slots;      ///< Positions within the tile.
  bool sources_ascend = true;  ///< Within each offset of a tile.
};

/// Pairs by kernel offset. Within one, the positions of both sides never descend.
struct OffsetLists {
  Buffer<int64_t> starts;
  Buffer<int32_t> sources;
  Buffer<int32_t> targets;
};

/// Whether a row that repeats an earlier row's coordinates has pairs of its own.
enum class Repeats : uint8_t { kSkip, kShare };

/// The pairs whose targets are the sites of `coarse`, and whose sources are those of `fine`.
Tiles join(const Context& context, const Geometry& geometry, const Side& coarse, const Side& fine,
           Repeats repeats);

/// Offset q of the result is offset `places[q]` of `tiles`.
Tiles reorder_offsets(const Context& context, const Tiles& tiles, std::span<const int> places);

OffsetLists list_by_offset(const Context& context, const Tiles& tiles);

/// The pairs of `lists` with the roles swapped. `sources` is the side that becomes the target.
Tiles swap_roles(const Context& context, const OffsetLists& lists,
                 std::shared_ptr<const Sites> sources, Repeats repeats);

}  // namespace skerry::conv
