// Order, events, timers, callbacks and the error rule.
#include "skerry/runtime/stream.h"

#include <gmock/gmock.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <stdexcept>
#include <thread>
#include <vector>

#include "support/buffers.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/gate.h"

namespace skerry::testing {
namespace {

using namespace std::chrono_literals;

Task thrower(const char* text) {
  return [text] { throw std::runtime_error(text); };
}

TEST(InlineStream, RunsAndThrowsInTheCaller) {
  const Stream& stream = cpu().default_stream();
  std::thread::id thread;
  stream.add_callback([&] { thread = std::this_thread::get_id(); });
  EXPECT_EQ(thread, std::this_thread::get_id());
  EXPECT_ERROR(std::runtime_error, "now", stream.add_callback(thrower("now")));
  cpu().synchronize();
  EXPECT_EQ(stream.native(), nullptr);
  EXPECT_ERROR(ValueError, "got cpu", Stream::adopt(cpu(), nullptr));
}

TEST(CpuStream, RefusesToWaitForItself) {
  const Stream stream(cpu());
  stream.add_callback([&] { stream.synchronize(); });
  EXPECT_ERROR(ValueError, "its own stream", stream.synchronize());
}

TEST(Events, WithoutARecordAreDone) {
  EXPECT_TRUE(Event().is_done());
  Event().synchronize();
  const Stream stream(cpu());
  stream.wait(Event());
  EXPECT_TRUE(stream.is_done());
}

class AnyStream : public OnDevice {};
SKERRY_TEST_ON(places(), AnyStream);

TEST_P(AnyStream, RunsWorkInOrder) {
  std::vector<int> order;
  for (int i = 0; i < 100; ++i) {
    stream.add_callback([&, number = std::make_unique<int>(i)] { order.push_back(*number); });
    stream.wait(stream);
  }
  stream.synchronize();
  EXPECT_EQ(order, counting(100));
}

TEST_P(AnyStream, WaitsForAStreamOfAnyPlatform) {
  for (const Place& place : queued_places()) {
    const Stream producer(*place.device, {.high_priority = true});
    int value = 0;
    int seen = 0;
    producer.add_callback([&] {
      std::this_thread::sleep_for(10ms);
      value = 7;
    });
    stream.wait(producer);
    stream.add_callback([&] { seen = value; });
    stream.synchronize();
    EXPECT_EQ(seen, 7) << place.name;
  }
}

TEST_P(AnyStream, TimesItsWork) {
  const auto start = std::chrono::steady_clock::now();
  Timer timer(stream);
  stream.add_callback([] { std::this_thread::sleep_for(20ms); });
  EXPECT_ERROR(ValueError, "end event", timer.seconds());
  timer.stop();
  const std::chrono::duration<double> measured(timer.seconds());
  EXPECT_GE(measured, 19ms);
  EXPECT_LE(measured, std::chrono::steady_clock::now() - start + 1ms);
  EXPECT_ERROR(ValueError, "start event", stream.record(true).seconds_since(stream.record()));
}

class QueuedStream : public OnDevice {};
SKERRY_TEST_ON(queued_places(), QueuedStream);

TEST_P(QueuedStream, HasANameAndAnIdentity) {
  EXPECT_EQ(Stream(device, {.name = "mine"}).name(), "mine");
  EXPECT_THAT(stream.name(), ::testing::StartsWith(device.name()));
  EXPECT_NE(stream.name(), Stream(device).name());
  EXPECT_TRUE(stream == context.stream());
  EXPECT_FALSE(stream == Stream(device));
}

TEST_P(QueuedStream, ReturnsBeforeItsWorkHasRun) {
  auto pinned = Buffer<int>::pinned(device, 1);
  *pinned.data() = 5;
  const auto zero = Buffer<int>::zeros(context, 1);
  const Event before = stream.record();
  before.synchronize();
  Gate gate(stream);
  copy_async(stream, zero, pinned);
  const Event after = stream.record();
  EXPECT_TRUE(before.is_done());
  EXPECT_FALSE(after.is_done());
  EXPECT_FALSE(stream.is_done());
  EXPECT_EQ(*pinned.data(), 5);
  gate.open();
  while (!after.is_done()) std::this_thread::yield();
  EXPECT_EQ(*pinned.data(), 0);
}

TEST_P(QueuedStream, WaitsForAnEventAndNotForWhatFollowsIt) {
  const Stream other(device);
  Gate first(other);
  const Event event = other.record();
  Gate second(other);
  stream.wait(event);
  const Event after_wait = stream.record();
  EXPECT_FALSE(after_wait.is_done());
  first.open();
  after_wait.synchronize();
  EXPECT_FALSE(other.is_done());
  second.open();
  other.synchronize();
}

TEST_P(QueuedStream, RunsOnAfterItsLastHandle) {
  std::atomic<int> runs{0};
  for (int i = 0; i < 3; ++i) {
    Stream(device).add_callback([&] {
      std::this_thread::sleep_for(5ms);
      ++runs;
    });
  }
  device.synchronize();
  EXPECT_EQ(runs, 3);
}

TEST_P(QueuedStream, ThrowsTheFirstErrorOnceAndGoesOn) {
  bool ran = false;
  stream.add_callback(thrower("first"));
  stream.add_callback(thrower("second"));
  stream.add_callback([&] { ran = true; });
  stream.record().synchronize();
  const Stream other(device);
  other.wait(stream);
  other.synchronize();
  EXPECT_ERROR(std::runtime_error, "first", stream.synchronize());
  EXPECT_TRUE(ran);
  device.synchronize();
}

TEST_P(QueuedStream, LeavesItsErrorToTheDevice) {
  Stream(device).add_callback(thrower("orphan"));
  EXPECT_ERROR(std::runtime_error, "orphan", device.synchronize());
  device.synchronize();
}

TEST_P(QueuedStream, RefusesACallbackThatWaitsForTheDevice) {
  stream.add_callback([&] { device.synchronize(); });
  EXPECT_ERROR(ValueError, "cannot wait", stream.synchronize());
}

TEST_P(QueuedStream, HoldsAnOwnerUntilItsWorkIsDone) {
  for (const bool whole_device : {false, true}) {
    const auto owner = std::make_shared<int>();
    Gate gate(stream);
    stream.keep_alive(owner);
    EXPECT_FALSE(stream.is_done());
    EXPECT_EQ(owner.use_count(), 2);
    gate.open();
    whole_device ? device.synchronize() : stream.synchronize();
    EXPECT_EQ(owner.use_count(), 1);
    stream.keep_alive(owner);
    EXPECT_EQ(owner.use_count(), 1) << "an idle stream holds nothing";
  }
}

TEST_P(QueuedStream, LetsACallbackOwnAndDropWhatLivesOnTheDevice) {
  struct Things {
    Stream stream;
    Event event = stream.record();
    Buffer<int> buffer{stream, 10};
    Buffer<int> pinned = Buffer<int>::pinned(stream.device(), 10);
  };
  const int64_t before = device.pool().stats().bytes_in_use;
  stream.add_callback([owned = Things{stream}] {});
  stream.add_callback(
      [dropped = std::optional(Things{Stream(device)})]() mutable { dropped = {}; });
  stream.synchronize();
  EXPECT_EQ(device.pool().stats().bytes_in_use, before);
}

}  // namespace
}  // namespace skerry::testing
