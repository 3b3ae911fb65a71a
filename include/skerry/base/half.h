// The 16-bit floating-point element types. They are for storage: arithmetic is done in float.
#pragma once

#include <cstdint>
#include <cstring>

#include "skerry/base/api.h"

namespace skerry {

namespace detail {

template <class To, class From>
SKERRY_HOST_DEVICE To reuse_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

/// Drops the low `count` bits, rounding to nearest with ties to even.
SKERRY_HOST_DEVICE inline uint32_t round_off(uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1)) >> count;
}

inline constexpr uint32_t kFloatInfinity = 0x7f800000;

}  // namespace detail

/// The upper half of a float32.
struct BFloat16 {
  BFloat16() = default;

  SKERRY_HOST_DEVICE explicit BFloat16(float value) {
    const auto wide = detail::reuse_bits<uint32_t>(value);
    const bool is_nan = (wide & 0x7fffffff) > detail::kFloatInfinity;
    bits = static_cast<uint16_t>(is_nan ? (wide >> 16) | 0x40 : detail::round_off(wide, 16));
  }

  SKERRY_HOST_DEVICE operator float() const {
    return detail::reuse_bits<float>(uint32_t{bits} << 16);
  }

  uint16_t bits;
};

/// IEEE 754 binary16.
struct Float16 {
  Float16() = default;

  SKERRY_HOST_DEVICE explicit Float16(float value) {
    const auto wide = detail::reuse_bits<uint32_t>(value);
    const uint32_t magnitude = wide & 0x7fffffff;
    uint32_t narrow = 0;
    if (magnitude >= (127U + 16) << 23) {
      narrow = magnitude > detail::kFloatInfinity ? 0x7e00 : 0x7c00;
    } else if (magnitude >= (127U - 14) << 23) {
      narrow = detail::round_off(magnitude - (kBiasGap << 23), 13);
    } else {
      // The last place of 0.5 is that of a subnormal, so the addition does the rounding.
      narrow = detail::reuse_bits<uint32_t>(detail::reuse_bits<float>(magnitude) + 0.5F) & 0x7ff;
    }
    bits = static_cast<uint16_t>((wide >> 16 & 0x8000) | narrow);
  }

  SKERRY_HOST_DEVICE operator float() const {
    const uint32_t magnitude = bits & 0x7fffU;
    uint32_t wide = (magnitude << 13) + (kBiasGap << 23);
    if (magnitude >= 0x7c00) {
      wide |= detail::kFloatInfinity;
    } else if (magnitude < 0x400) {
      wide = detail::reuse_bits<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    }
    return detail::reuse_bits<float>((bits & 0x8000U) << 16 | wide);
  }

  static constexpr uint32_t kBiasGap = 127 - 15;

  uint16_t bits;
};

}  // namespace skerry
