#include "skerry/base/half.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>

namespace skerry {
namespace {

/// Walks every finite value, and the point halfway to the next one.
template <class Half>
void expect_rounds_to_nearest_even(int mantissa_bits, uint16_t infinity) {
  const int bias = (infinity >> mantissa_bits) / 2;
  const auto exact = [&](int bits) {
    const int exponent = bits >> mantissa_bits;
    const int mantissa = bits % (1 << mantissa_bits) + (exponent > 0 ? 1 << mantissa_bits : 0);
    return std::ldexp(mantissa, std::max(exponent, 1) - bias - mantissa_bits);
  };
  for (uint16_t bits = 0; bits < infinity; ++bits) {
    const float value = std::bit_cast<Half>(bits);
    ASSERT_EQ(value, exact(bits));
    ASSERT_EQ(Half(-value).bits, bits | 0x8000);
    const auto middle = static_cast<float>((exact(bits) + exact(bits + 1)) / 2);
    ASSERT_EQ(Half(middle).bits, bits + bits % 2);
    ASSERT_EQ(Half(std::nextafter(middle, 0.0F)).bits, bits);
    ASSERT_EQ(Half(std::nextafter(middle, INFINITY)).bits, bits + 1);
  }
  EXPECT_EQ(float{Half(-INFINITY)}, -INFINITY);
  for (const uint32_t nan : {0x7f800001U, 0x7fc00000U, 0xffffffffU}) {
    EXPECT_TRUE(std::isnan(float{Half(std::bit_cast<float>(nan))}));
  }
}

TEST(HalfTest, Float16) { expect_rounds_to_nearest_even<Float16>(10, 0x7c00); }

TEST(HalfTest, BFloat16) { expect_rounds_to_nearest_even<BFloat16>(7, 0x7f80); }

}  // namespace
}  // namespace skerry
