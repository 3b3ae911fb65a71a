// Finds the boxes near a place. Each axis is cut into strips, and each strip has a bit for every
// box that reaches into it. A box is near if its bit is set on both axes. Strips wrap around, so
// no bounds are needed.
#pragma once

#include <cmath>
#include <cstdint>

#include "ops/boxes/box.h"

namespace skerry::boxes {

inline constexpr int64_t kStrips = 256;

/// Some strips in a row.
struct StripRun {
  SKERRY_HOST_DEVICE int64_t operator[](int64_t i) const { return (first + i) & (kStrips - 1); }

  int64_t first;
  int64_t count;
};

struct Strips {
  /// About as wide as a typical box. `box_at(i)` gives one of `count`.
  template <class BoxAt>
  SKERRY_HOST_DEVICE static Strips fitting(int64_t count, BoxAt box_at) {
    constexpr int64_t kSamples = 32;
    double logs = 0;
    int used = 0;
    for (int64_t i = 0; i < count; i += count / kSamples + 1) {
      const double size = box_at(i).reach_x + box_at(i).reach_y;
      if (std::isnan(size) || size <= 1e-100 || size >= 1e100) continue;
      logs += std::log(size);
      ++used;
    }
    return {used > 0 ? std::exp(-logs / used) : 1};
  }

  /// Before wrapping. It never falls as `place` rises, which is all that the search relies on.
  SKERRY_HOST_DEVICE int64_t number_at(double place) const {
    constexpr double kFarthest = 1e12;
    return static_cast<int64_t>(within(place * per_unit, kFarthest) + kFarthest);
  }

  SKERRY_HOST_DEVICE StripRun around(double centre, double reach) const {
    const double padded = reach * (1 + 1e-9);  // Rounding must lose no box that just touches.
    const int64_t first = number_at(centre - padded);
    const int64_t count = number_at(centre + padded) - first + 1;
    return {first, count < kStrips ? count : kStrips};
  }

  double per_unit;
};

/// Of a word that is not zero.
SKERRY_HOST_DEVICE inline int lowest_bit(uint64_t word) {
#ifdef __CUDA_ARCH__
  return __ffsll(static_cast<long long>(word)) - 1;
#else
  return __builtin_ctzll(word);
#endif
}

}  // namespace skerry::boxes
