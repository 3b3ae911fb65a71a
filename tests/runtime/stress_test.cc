// Many threads sharing streams, events and pools. SKERRY_STRESS_SEED picks another run.
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <random>
#include <thread>
#include <vector>

#include "skerry/base/error.h"
#include "skerry/runtime/diagnostics.h"
#include "skerry/runtime/for_range.h"
#include "support/buffers.h"
#include "support/devices.h"

namespace skerry::testing {
namespace {

constexpr int kThreads = 8;
constexpr int kStreams = 6;
constexpr int kSteps = 300;

/// What the threads share. Any of them may replace a stream while others use it.
class Shared {
 public:
  explicit Shared(Device& device) {
    for (int i = 0; i < kStreams; ++i) streams_.emplace_back(device);
  }

  Stream stream(uint64_t draw) {
    const std::lock_guard lock(mutex_);
    return streams_[draw % kStreams];
  }

  void replace(uint64_t draw, const Stream& stream) {
    const std::lock_guard lock(mutex_);
    streams_[draw % kStreams] = stream;
  }

  Event trade(Event event) {
    const std::lock_guard lock(mutex_);
    return std::exchange(event_, std::move(event));
  }

  std::atomic<int> callbacks_due{0};

 private:
  std::mutex mutex_;
  std::vector<Stream> streams_;
  Event event_;
};

/// Fills a block on one stream, copies it on a second and frees it on the first, without waiting.
/// A block that is handed out too early, or a wait that does not hold, changes the copy.
void relay(Shared& shared, const Stream& first, const Stream& second, int64_t size, uint32_t mark) {
  Buffer<uint32_t> block(first, size);
  auto result = std::make_shared<Buffer<uint32_t>>(Buffer<uint32_t>::pinned(first.device(), size));
  fill32_async(first, block, mark);
  second.wait(first);
  if (second.device() == cpu()) {
    const auto move = [](int64_t i, const uint32_t* from, uint32_t* to) { to[i] = from[i]; };
    for_range(second, {size, "relay", 1024}, move, block.const_view(), result->view());
  } else {
    copy_async(second, block, *result);
  }
  first.wait(second.record());
  ++shared.callbacks_due;
  second.add_callback([&shared, result, mark] {
    EXPECT_EQ(std::count(result->data(), result->data() + result->size(), mark), result->size());
    --shared.callbacks_due;
  });
}

void take_step(Shared& shared, std::mt19937_64& random) {
  const Stream stream = shared.stream(random());
  Device& device = stream.device();
  switch (random() % 16) {
    case 0:
      return shared.replace(random(), Stream(device));
    case 1:
      return stream.synchronize();
    case 2:
      return random() % 4 == 0 ? device.synchronize() : device.pool().trim();
    case 3:
      return shared.trade(stream.record(true)).synchronize();
    case 4:
    case 5:
      return stream.wait(shared.trade(stream.record()));
    case 6:
      return stream.keep_alive(std::make_shared<Buffer<char>>(shared.stream(random()), 100));
    case 7: {
      const Stream own(device);
      own.add_callback([] { throw IndexError("expected"); });
      return own.synchronize();
    }
    case 8:
      EXPECT_EQ(download(stream, upload(stream, counting(50))), counting(50));
      return;
    default:
      const Stream second = shared.stream(random());
      const int64_t size = int64_t{16} << (random() % 9);
      return relay(shared, stream, second, size, static_cast<uint32_t>(random()));
  }
}

void run_stress(Device& device) {
  const char* chosen = std::getenv("SKERRY_STRESS_SEED");
  const uint64_t seed = chosen != nullptr ? std::strtoull(chosen, nullptr, 10) : 1;
  Shared shared(device);
  {
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (int thread = 0; thread < kThreads; ++thread) {
      threads.emplace_back([&, thread] {
        std::mt19937_64 random(seed * kThreads + thread);
        for (int step = 0; step < kSteps; ++step) {
          try {
            take_step(shared, random);
          } catch (const IndexError& error) {  // Any thread's wait for the device may get it.
            EXPECT_STREQ(error.what(), "expected");
          }
        }
      });
    }
  }
  device.synchronize();
  EXPECT_EQ(shared.callbacks_due, 0);
  EXPECT_EQ(device.pool().stats().bytes_in_use, 0);
}

struct Tally final : TraceListener {
  void on_submit(const TraceEvent& /*event*/) override { ++submitted; }
  void on_complete(const TraceEvent& /*event*/, Time /*begin*/, Time /*end*/) override {
    ++completed;
  }

  std::atomic<int> submitted{0};
  std::atomic<int> completed{0};
};

class Stress : public OnDevice {};
SKERRY_TEST_ON(queued_places(), Stress);

TEST_P(Stress, LosesAndMixesNothing) { run_stress(device); }

TEST_P(Stress, GivesTheDiagnosticsNothingToReport) {
  const auto tally = std::make_shared<Tally>();
  add_trace_listener(tally);
  set_leak_check(true);
  set_race_check(true);
  run_stress(device);
  EXPECT_EQ(take_races().size(), 0);
  EXPECT_EQ(live_allocations().size(), 0);
  EXPECT_GT(tally->submitted, kThreads * kSteps);
  EXPECT_EQ(tally->completed, tally->submitted);
  set_race_check(false);
  set_leak_check(false);
  remove_trace_listener(tally);
}

}  // namespace
}  // namespace skerry::testing
