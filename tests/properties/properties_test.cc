// What holds for every public op, whatever its arguments.
#include <fmt/format.h>

#include <cstdlib>
#include <new>

#include "properties/scarcity.h"
#include "properties/tamper.h"
#include "skerry/base/error.h"
#include "skerry/runtime/simd.h"
#include "support/devices.h"

namespace skerry::testing {
namespace {

const std::vector<Op>& all_ops() {
  static const std::vector<Op> ops = [] {
    std::vector<Op> all;
    for (const auto& family : {conv_ops(), attention_ops(), row_ops(), dense_ops()}) {
      all.insert(all.end(), family.begin(), family.end());
    }
    return all;
  }();
  return ops;
}

int64_t setting(const char* name, int64_t otherwise) {
  const char* value = std::getenv(name);
  return value == nullptr ? otherwise : std::stoll(value);
}

/// Whether the message is like "sparse_conv: weight must…".
bool starts_with_an_op(std::string_view message) {
  return message.find(": ") != std::string_view::npos && message.find(": ") < message.find(' ');
}

class PropertyTest : public ::testing::TestWithParam<std::tuple<Place, Op>> {
 protected:
  void SetUp() override {
    if (op.needs_vendor_library && !is_cpu && !SKERRY_HAS_VENDOR_LIBRARIES) {
      GTEST_SKIP() << "The emulator has no vendor's libraries";
    }
  }
  void TearDown() override { set_simd_target(simd_target); }

  Results run(const Call& call, const Arguments& arguments) {
    Results results = call.run(scarce, arguments);
    stream.synchronize();
    return results;
  }

  static void expect_inputs_unchanged(const Arguments& arguments, const Snapshot& before) {
    const Snapshot after = snapshot(arguments.tensors);
    for (size_t slot = 0; slot < after.size(); ++slot) {
      if (arguments.is_written[slot] && !arguments.tensors[slot].read_only()) continue;
      EXPECT_TRUE(after[slot] == before[slot]) << "input " << slot;
    }
  }

  void expect_right(const Call& call, const Arguments& arguments) {
    const Snapshot before = snapshot(arguments.tensors);
    EXPECT_TRUE(are_right(run(call, arguments), call.expected));
    expect_inputs_unchanged(arguments, before);
  }

  /// Returns whether the call was refused.
  bool expect_harmless(const Call& call, const Arguments& arguments) {
    const Snapshot before = snapshot(arguments.tensors);
    try {
      snapshot(run(call, arguments));
      expect_inputs_unchanged(arguments, before);
      return false;
    } catch (const DeviceError& error) {
      ADD_FAILURE() << error.what();
    } catch (const Error& error) {
      EXPECT_TRUE(starts_with_an_op(error.what())) << error.what();
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): past kLargestBlock.
    }
    EXPECT_TRUE(snapshot(arguments.tensors) == before) << "a refused call changed an operand";
    return true;
  }

  /// Fails the first allocation of a fresh call, then the second, and so on to the last.
  void fail_each_allocation(Countdown& countdown, uint64_t seed) {
    for (int64_t successes = 0; !HasFailure(); ++successes) {
      SCOPED_TRACE(fmt::format("seed {}, allocation {}", seed, successes));
      Draw draw(stream, seed);
      const Call call = op.draw(draw);
      const Arguments arguments = scrambled(stream, draw.random, draw.arguments);
      const Snapshot before = snapshot(arguments.tensors);
      std::optional<Results> results;
      countdown.start(successes);
      try {
        results = run(call, arguments);
      } catch (const MemoryError&) {     // NOLINT(bugprone-empty-catch): checked below.
      } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
      }
      const bool has_failed = countdown.stop();
      if (!results) {
        // Queuing a kernel takes a few bytes of the heap, so that can run out between two writes.
        if (&countdown != &heap_countdown()) {
          EXPECT_TRUE(snapshot(arguments.tensors) == before) << "a failed call changed an operand";
        }
        results = run(call, copied(stream, draw.arguments));
      }
      EXPECT_TRUE(are_right(*results, call.expected));
      if (!has_failed) break;
    }
    stream.synchronize();
    EXPECT_EQ(allocator->bytes_in_use, 0);
  }

  const Place place = std::get<0>(GetParam());
  const Op op = std::get<1>(GetParam());
  const bool is_cpu = *place.device == cpu();
  const Stream stream = place.new_stream ? Stream(*place.device) : place.device->default_stream();
  const std::shared_ptr<ScarceAllocator> allocator = std::make_shared<ScarceAllocator>();
  const Context scarce{stream, allocator};
  const std::string_view simd_target = get_simd_target();
};

TEST_P(PropertyTest, RandomCallsAreRightOrRefused) {
  constexpr int64_t kSpoiledCalls = 6;
  const int64_t calls = setting("SKERRY_PROPERTY_CALLS", is_cpu ? 8000 : 2000);
  const int64_t seeds = calls / std::ssize(all_ops()) / (2 + kSpoiledCalls) + 1;
  const int64_t first = setting("SKERRY_PROPERTY_SEED", 0);
  int64_t refused = 0;
  for (int64_t seed = first; seed < first + seeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(fmt::format("SKERRY_PROPERTY_SEED={}", seed));
    set_simd_target(simd_targets()[seed % simd_targets().size()]);
    Draw draw(stream, seed);
    const Call call = op.draw(draw);
    expect_right(call, copied(stream, draw.arguments));
    expect_right(call, scrambled(stream, draw.random, draw.arguments));
    for (int64_t i = 0; i < kSpoiledCalls; ++i) {
      Arguments arguments = scrambled(stream, draw.random, draw.arguments);
      std::string how = spoil(stream, draw.random, arguments);
      if (draw.chance(3)) how += ", and " + spoil(stream, draw.random, arguments);
      SCOPED_TRACE(how);
      refused += expect_harmless(call, arguments) ? 1 : 0;
    }
  }
  if (seeds >= 10) {
    EXPECT_GT(refused, 0);
  }
  stream.synchronize();
  EXPECT_EQ(allocator->bytes_in_use, 0);
}

TEST_P(PropertyTest, RunningOutOfDeviceMemoryIsSurvived) {
  for (uint64_t seed = 0; seed < (is_cpu ? 3 : 1); ++seed) {
    fail_each_allocation(allocator->countdown, seed);
  }
}

using HeapTest = PropertyTest;

TEST_P(HeapTest, RunningOutOfHeapIsSurvived) {
  fail_each_allocation(heap_countdown(), setting("SKERRY_PROPERTY_SEED", 0));
}

std::string name_of_case(const ::testing::TestParamInfo<std::tuple<Place, Op>>& info) {
  return std::get<0>(info.param).name + "_" + std::get<1>(info.param).name;
}

using ::testing::Combine;
using ::testing::ValuesIn;
INSTANTIATE_TEST_SUITE_P(, PropertyTest, Combine(ValuesIn(places()), ValuesIn(all_ops())),
                         name_of_case);
INSTANTIATE_TEST_SUITE_P(, HeapTest,
                         Combine(::testing::Values(places().front()), ValuesIn(all_ops())),
                         name_of_case);

}  // namespace
}  // namespace skerry::testing
