// Which weights dropout keeps. It is a pure function, so backward, both engines and all devices
// agree without a stored mask.
#pragma once

#include <cstdint>

#include "skerry/base/api.h"

namespace skerry::attention {

/// Each batch and head has a SplitMix64 sequence, and an entry takes the element of its number.
/// Unlike Philox, that costs the same in whatever order the entries are visited.
struct Dropout {
  static Dropout with_chance(double chance, uint64_t seed) {
    return {seed, static_cast<uint64_t>(chance * 0x1p53), chance < 1 ? 1 / (1 - chance) : 0};
  }

  SKERRY_HOST_DEVICE static uint64_t draw(uint64_t state, uint64_t index) {
    uint64_t bits = state + (index + 1) * 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }

  SKERRY_HOST_DEVICE bool is_on() const { return threshold != 0; }

  /// `slice` is batch × heads + head.
  SKERRY_HOST_DEVICE uint64_t key_of(int64_t slice) const { return draw(draw(seed, 0), slice); }

  SKERRY_HOST_DEVICE bool keeps(uint64_t key, int64_t entry) const {
    return draw(key, entry) >> 11 >= threshold;
  }

  uint64_t seed = 0;
  uint64_t threshold = 0;  ///< Out of 2^53.
  double gain = 1;         ///< The factor of a kept weight.
};

}  // namespace skerry::attention
