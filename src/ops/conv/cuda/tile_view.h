// How kernels see the pairs of a row product.
#pragma once

#include <cstdint>

#include "ops/cuda/sizes.h"
#include "skerry/base/api.h"

namespace skerry::conv {

/// A tile is the target rows that share their steps, and a band those of one warp. Every tiling
/// has the same bands, so all skip the same work.
inline constexpr int kSlotsPerTile = 128;
inline constexpr int kSlotsPerBand = 32;
inline constexpr int kBandsPerTile = kSlotsPerTile / kSlotsPerBand;

/// A kernel offset that a tile uses, and which of its bands have a pair there.
struct Step {
  SKERRY_HOST_DEVICE static Step of(int offset, int band) {
    return {static_cast<uint32_t>(offset) << kBandsPerTile | 1U << band};
  }

  SKERRY_HOST_DEVICE int offset() const { return static_cast<int>(bits >> kBandsPerTile); }
  SKERRY_HOST_DEVICE bool has_band(int band) const { return (bits >> band & 1) != 0; }

  uint32_t bits;
};

/// With null arrays it stands for plain row lists: tile t has the one step t, at offset 0, and an
/// absent list counts from 0.
struct TileView {
  SKERRY_HOST_DEVICE int first_step(int tile) const {
    return first_steps != nullptr ? first_steps[tile] : tile;
  }

  SKERRY_HOST_DEVICE Step step_at(int step) const {
    return steps != nullptr ? steps[step] : Step{(1U << kBandsPerTile) - 1};
  }

  /// The row that a step pairs with a slot of its tile, or -1.
  SKERRY_HOST_DEVICE int32_t source(int step, int slot) const {
    const int64_t entry = int64_t{step} * kSlotsPerTile + slot;
    if (entry >= source_count) return -1;
    return sources != nullptr ? sources[entry] : static_cast<int32_t>(entry);
  }

  /// The row in a slot, or -1 past the last.
  SKERRY_HOST_DEVICE int32_t target(int tile, int slot) const {
    const int64_t entry = int64_t{tile} * kSlotsPerTile + slot;
    if (entry >= target_count) return -1;
    return targets != nullptr ? targets[entry] : static_cast<int32_t>(entry);
  }

  const int32_t* first_steps = nullptr;
  const Step* steps = nullptr;
  const int32_t* sources = nullptr;
  int64_t source_count = 0;
  const int32_t* targets = nullptr;
  int64_t target_count = 0;
  bool is_mirrored = false;  ///< A step's offset q stands for the last offset minus q.
};

}  // namespace skerry::conv
