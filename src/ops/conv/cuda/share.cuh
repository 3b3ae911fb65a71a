// For kernels in which a thread takes a few channels of one target row through its tile's steps.
#pragma once

#include <cstdint>

#include "ops/conv/cuda/tile_view.h"

namespace skerry::conv {

/// What the thread with index `i` works on.
struct Share {
  __device__ Share(const TileView& view, int64_t channels, int width, int64_t i)
      : tiles(view),
        tile(static_cast<int>(i * width / channels / kSlotsPerTile)),
        slot(static_cast<int>(i * width / channels % kSlotsPerTile)),
        channel(i * width % channels),
        row(view.target(tile, slot)) {}

  /// Calls `visit(source row, step)` in the order of the offsets.
  template <class Visit>
  __device__ __forceinline__ void for_each_source(Visit visit) const {
    const int first = tiles.first_step(tile);
    const int count = tiles.first_step(tile + 1) - first;
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      const int step = first + (tiles.is_mirrored ? count - 1 - i : i);
      const int32_t source = tiles.source(step, slot);
      if (source >= 0) visit(source, step);
    }
  }

  const TileView& tiles;
  int tile;
  int slot;
  int64_t channel;
  int32_t row;
};

}  // namespace skerry::conv
