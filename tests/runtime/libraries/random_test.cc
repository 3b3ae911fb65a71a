#include "skerry/runtime/random.h"

#include <algorithm>
#include <numbers>

#include "arrays.h"
#include "support/errors.h"

namespace skerry::testing {
namespace {

using Words = std::vector<uint32_t>;

// The offset carries from its low word during a fill.
constexpr RandomState kState{.seed = 0x123456789ABCDEF, .offset = 0xFFFFFFF0, .subsequence = 3};

class RandomTest : public OnDevice {
 protected:
  template <class T>
  std::vector<T> uniform(int64_t size, RandomState state = kState) const {
    Buffer<T> buffer(stream, size);
    fill_uniform(stream, buffer, state);
    return to_host(buffer);
  }

  /// The Kolmogorov-Smirnov statistic against the normal distribution, times the root of the count.
  template <class T>
  double distance_from_normal() const {
    constexpr int64_t kCount = 20001;
    Buffer<T> buffer(stream, kCount);
    fill_normal(stream, buffer, kState, 3, 2);
    std::vector<T> values = to_host(buffer);

    std::vector<T> on_cpu(kCount);
    fill_normal(cpu().default_stream(), on_cpu, kState, 3, 2);
    EXPECT_LE(relative_error({values.begin(), values.end()}, {on_cpu.begin(), on_cpu.end()}),
              kTolerance<T>);
    double covariance = 0;
    for (int64_t i = 1; i < kCount; ++i) covariance += (values[i] - 3) * (values[i - 1] - 3);
    EXPECT_LT(std::abs(covariance / (4 * kCount)), 0.03);

    std::sort(values.begin(), values.end());
    double distance = 0;
    for (int64_t i = 0; i < kCount; ++i) {
      const double below = 0.5 * std::erfc((3 - values[i]) / (2 * std::numbers::sqrt2));
      distance = std::max(distance, std::abs(below - (i + 0.5) / kCount));
    }
    return distance * std::sqrt(kCount);
  }
};
SKERRY_TEST_ON(places(), RandomTest);

// The three vectors that Random123 publishes for Philox4x32-10.
TEST_P(RandomTest, GivesTheKnownAnswers) {
  EXPECT_EQ(uniform<uint32_t>(4, {}), (Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(uniform<uint32_t>(4, {UINT64_MAX, UINT64_MAX, UINT64_MAX}),
            (Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}));
  EXPECT_EQ(uniform<uint32_t>(4, {0x299f31d0a4093822, 0x85a308d3243f6a88, 0x0370734413198a2e}),
            (Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

TEST_P(RandomTest, UniformNumbersAreTheTopBitsOfTheWords) {
  const Words words = uniform<uint32_t>(404);
  const auto floats = uniform<float>(202);
  const auto doubles = uniform<double>(202);
  const auto complex_floats = uniform<std::complex<float>>(101);
  const auto complex_doubles = uniform<Wide>(101);
  for (int i = 0; i < 202; ++i) {
    ASSERT_EQ(floats[i], std::ldexp(words[i] >> 8, -24));
    ASSERT_EQ(doubles[i], std::ldexp(words[2 * i + 1], -32) + std::ldexp(words[2 * i] >> 11, -53));
  }
  for (int i = 0; i < 101; ++i) {
    ASSERT_EQ(complex_floats[i], std::complex(floats[2 * i], floats[2 * i + 1]));
    ASSERT_EQ(complex_doubles[i], Wide(doubles[2 * i], doubles[2 * i + 1]));
  }
}

TEST_P(RandomTest, DependsOnNeitherDeviceNorThreadCount) {
  std::vector<float> serial(30001);
  {
    const ThreadCount one(1);
    fill_uniform(cpu().default_stream(), serial, kState);
  }
  const ThreadCount three(3);
  EXPECT_TRUE(uniform<float>(std::ssize(serial)) == serial);
}

TEST_P(RandomTest, TheNextStateContinuesAfterWholeBlocks) {
  Buffer<uint32_t> buffer = Buffer<uint32_t>::zeros(stream, 200);
  const RandomState next = fill_uniform(stream, buffer.subview(0, 97), kState);
  EXPECT_EQ(next.offset, kState.offset + 25);
  EXPECT_EQ(fill_uniform(stream, buffer.subview(0, 0), next).offset, next.offset);
  fill_uniform(stream, buffer.subview(100, 100), next);
  Words expected = uniform<uint32_t>(200);
  std::fill_n(expected.begin() + 97, 3, 0);
  EXPECT_EQ(to_host(buffer), expected);
}

TEST_P(RandomTest, NormalNumbersAreNormal) {
  // One true sample in a thousand is further.
  EXPECT_LT(distance_from_normal<float>(), 1.95);
  EXPECT_LT(distance_from_normal<double>(), 1.95);
}

TEST_P(RandomTest, RefusesBadArguments) {
  Buffer<double> buffer(stream, 4);
  EXPECT_ERROR(ValueError, "mean must be finite, got nan", fill_normal(stream, buffer, {}, kNan));
  EXPECT_ERROR(ValueError, "not negative, got -1", fill_normal(stream, buffer, {}, 0, -1));
  if (device != cpu()) {
    EXPECT_ERROR(ValueError, "fill_uniform: an argument is on cuda:0",
                 fill_uniform(cpu().default_stream(), buffer, {}));
  }
}

}  // namespace
}  // namespace skerry::testing
