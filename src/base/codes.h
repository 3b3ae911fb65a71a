// From float32 to 8-bit codes, without losing what lies beyond their range.
#pragma once

#include <cstdint>
#include <type_traits>

#include "skerry/base/api.h"

namespace skerry {

template <class Code>
inline constexpr float kLowestCode = std::is_signed_v<Code> ? -128 : 0;

template <class Code>
inline constexpr float kHighestCode = kLowestCode<Code> + 255;

/// How far past an end of the range a value still gets that code. The rounding of earlier layers
/// moves calibration's own extremes about this far.
inline constexpr float kCodeSlack = 2;

/// To the nearest integer, ties to even, for |x| < 2^22. It has no call, and so is vectorised.
SKERRY_HOST_DEVICE inline float nearest(float x) { return (x + 0x1.8p23F) - 0x1.8p23F; }

/// The nearest code, with ties to even. A NaN gives the highest.
template <class Code>
SKERRY_HOST_DEVICE Code to_code(float value) {
  const float lowered = value < kHighestCode<Code> ? value : kHighestCode<Code>;
  return static_cast<Code>(
      static_cast<int32_t>(nearest(lowered > kLowestCode<Code> ? lowered : kLowestCode<Code>)));
}

/// Whether its code stands for it. Unsigned codes come after a ReLU, so any negative value is 0.
template <class Code>
SKERRY_HOST_DEVICE bool fits_code(float value) {
  return (value < kHighestCode<Code> + kCodeSlack) &
         (std::is_unsigned_v<Code> | (value > kLowestCode<Code> - kCodeSlack));
}

/// What must be added to the code of a value that does not fit. It may be infinite or NaN.
template <class Code>
SKERRY_HOST_DEVICE float excess_of(float value) {
  return fits_code<Code>(value) ? 0 : value - static_cast<float>(to_code<Code>(value));
}

/// An element of a matrix of codes, whose value is its code plus `amount`.
struct Excess {
  int32_t row;
  int32_t column;
  float amount;
};

}  // namespace skerry
