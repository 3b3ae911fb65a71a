#include "skerry/runtime/for_range.h"

#include <gmock/gmock.h>

#include <cstdint>
#include <cstdlib>
#include <vector>

#include "support/buffers.h"
#include "support/devices.h"
#include "support/errors.h"

namespace skerry::testing {
namespace {

struct AddIndex {
  SKERRY_HOST_DEVICE void operator()(int64_t i, int* values) const {
    values[i] += static_cast<int>(i) + 1;
  }
};

/// Counts the calls at the first eight indices, the last eight, and any beyond the end.
struct CountEnds {
  SKERRY_HOST_DEVICE void operator()(int64_t i, int64_t size, int* counts) const {
    if (i >= 8 && i < size - 8) return;
    ++counts[i < 0 || i >= size ? 16 : i < 8 ? i : i - size + 16];
  }
};

// nvcc takes no device lambda in a private member function, which a test's body is.
void scale_by_lambda(const Stream& stream, BufferView<const int> from, BufferView<int> to) {
  const int offset = 100;
  const auto body = [=] SKERRY_HOST_DEVICE(int64_t i, int factor, const int* in, int* out) {
    out[i] = factor * in[i] + offset;
  };
  for_range(stream, from.size(), body, 2, from, to);
}

class ForRange : public OnDevice {};
SKERRY_TEST_ON(places(), ForRange);

TEST_P(ForRange, CallsOnceForEachIndex) {
  for (const int64_t size : {0, 1, 1024, 1025, 32768, 32769, 200'003}) {
    auto values = Buffer<int>::zeros(context, size + 1);
    for_range(stream, size, AddIndex{}, values.view());
    auto expected = counting(size, 1);
    expected.push_back(0);
    EXPECT_TRUE(download(stream, values) == expected) << size;
  }
}

TEST_P(ForRange, TakesALambdaValuesAndViews) {
  auto from = upload(stream, counting(3));
  Buffer<int> to(context, 3);
  scale_by_lambda(stream, from.view(), to);
  EXPECT_THAT(download(stream, to), ::testing::ElementsAre(100, 102, 104));
}

TEST_P(ForRange, CountsPast32Bits) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  // These take seconds, and a build without sanitizers covers the CPU.
  if (device == cpu() && std::getenv("SKERRY_LARGE_TESTS") == nullptr)
    GTEST_SKIP() << "set SKERRY_LARGE_TESTS=1";
#endif
  std::vector<int> expected(16, 1);
  expected.push_back(0);
  for (const int64_t size : {(int64_t{1} << 31) - 1, int64_t{1} << 31, (int64_t{1} << 32) + 5}) {
    auto counts = Buffer<int>::zeros(context, 17);
    for_range(stream, size, CountEnds{}, size, counts.view());
    EXPECT_EQ(download(stream, counts), expected) << size;
  }
}

TEST_P(ForRange, RefusesABadRange) {
  auto values = Buffer<int>::zeros(context, 1);
  EXPECT_ERROR(ValueError, "mine: size must not be negative, got -1",
               for_range(stream, {-1, "mine"}, AddIndex{}, values.view()));
  EXPECT_ERROR(ValueError, "grain must be positive, got 0",
               for_range(stream, {1, "mine", 0}, AddIndex{}, values.view()));
}

TEST_P(ForRange, ReachesAnotherDeviceOnlyAsItsPeer) {
  for (Device* other : devices()) {
    if (*other == device) continue;
    auto values = upload(other->default_stream(), std::vector{10});
    if (!device.accesses(*other)) {
      EXPECT_ERROR(ValueError, "is on " + other->name(),
                   for_range(stream, 1, AddIndex{}, values.view()));
    }
    if (!device.can_access_peer(*other)) continue;
    device.enable_peer_access(*other);
    device.enable_peer_access(*other);
    EXPECT_FALSE(other->accesses(device));
    for_range(stream, 1, AddIndex{}, values.view());
    EXPECT_EQ(download(stream, values), std::vector{11});
  }
}

}  // namespace
}  // namespace skerry::testing
