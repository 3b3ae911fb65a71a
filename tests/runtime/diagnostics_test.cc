// Leak records, the race check and traces, through their API.
#include "skerry/runtime/diagnostics.h"

#include <gmock/gmock.h>

#include <array>
#include <fstream>
#include <functional>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>
#include <string>
#include <thread>
#include <vector>

#include "runtime/backend.h"
#include "skerry/runtime/operation.h"
#include "skerry/tensor.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/scratch_file.h"

namespace skerry::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

[[gnu::noinline]] Buffer<int> allocate_for_the_leak_test(const Context& context) {
  return {context, 25};
}

class Leaks : public OnDevice {
 protected:
  ~Leaks() override { set_leak_check(false); }
};
SKERRY_TEST_ON(places(), Leaks);

TEST_P(Leaks, AreListedOldestFirstWithTheirStacks) {
  Buffer<int> unrecorded(context, 1);
  set_leak_check(true);
  auto buffer = allocate_for_the_leak_test(context);
  const Tensor tensor = Tensor::empty(context, {3}, DType::kInt8);
  const Buffer<int> empty(context, 0);
  unrecorded = {};
  const auto live = live_allocations();
  ASSERT_EQ(live.size(), 2);
  EXPECT_EQ(live[0].data, buffer.data());
  EXPECT_EQ(live[0].bytes, 100);
  EXPECT_EQ(live[0].device, device.name());
#ifdef BOOST_STACKTRACE_USE_BACKTRACE
  EXPECT_THAT(live[0].stack, HasSubstr("allocate_for_the_leak_test"));
#endif
  EXPECT_EQ(live[1].data, tensor.raw_data());
  buffer = {};
  EXPECT_EQ(live_allocations().size(), 1);
  set_leak_check(false);
  EXPECT_THAT(live_allocations(), IsEmpty());
}

// The operations here are only declared, so that no test really races.
class Races : public OnDevice {
 protected:
  void SetUp() override {
    device.synchronize();
    set_race_check(true);
    ::testing::internal::CaptureStderr();
  }

  ~Races() override {
    ::testing::internal::GetCapturedStderr();
    set_race_check(false);
    EXPECT_THAT(found(), IsEmpty());
  }

  void touch(const Stream& on, const char* name, bool writes, int begin = 0, int count = 16) {
    const Operation operation(on, name, std::array{Access{buffer.data() + begin, count, writes}});
  }

  static std::vector<std::string> found() {
    std::vector<std::string> pairs;
    for (const Race& race : take_races()) {
      pairs.push_back(race.earlier.operation + " / " + race.later.operation);
    }
    return pairs;
  }

  static constexpr bool kRead = false;
  static constexpr bool kWrite = true;
  const Stream other{device, {.name = "other"}};
  Buffer<char> buffer{context, 16};
};
SKERRY_TEST_ON(queued_places(), Races);

TEST_P(Races, NameBothSidesAndTheSharedBytes) {
  touch(stream, "produce", kWrite, 0, 10);
  touch(other, "consume", kRead, 6, 10);
  touch(other, "consume", kRead, 6, 10);
  const auto races = take_races();
  ASSERT_EQ(races.size(), 1);
  EXPECT_EQ(races[0].data, buffer.data() + 6);
  EXPECT_THAT(races[0].message, HasSubstr("'consume' on stream 'other' reads 4 bytes"));
  EXPECT_THAT(races[0].message, HasSubstr("'produce' on stream '" + stream.name() + "' writes"));
}

TEST_P(Races, NeedAWriteAndASharedByte) {
  touch(stream, "read", kRead, 0, 8);
  touch(other, "read too", kRead, 0, 8);
  touch(other, "write beside", kWrite, 8, 8);
  EXPECT_THAT(found(), IsEmpty());
  touch(other, "write", kWrite, 7, 1);
  EXPECT_THAT(found(), ElementsAre("read / write"));
}

TEST_P(Races, AreRuledOutByEveryKindOfWait) {
  const Stream between(device);
  const std::vector<std::function<void()>> waits{[&] { other.wait(stream); },
                                                 [&] { other.wait(stream.record()); },
                                                 [&] {
                                                   between.wait(stream);
                                                   other.wait(between);
                                                 },
                                                 [&] { stream.synchronize(); },
                                                 [&] { stream.record().synchronize(); },
                                                 [&] { device.synchronize(); },
                                                 [&] {
                                                   while (!stream.is_done())
                                                     std::this_thread::yield();
                                                 },
                                                 [&] {
                                                   for (const Event event = stream.record();
                                                        !event.is_done();)
                                                     std::this_thread::yield();
                                                 }};
  for (const auto& wait : waits) {
    touch(stream, "first", kWrite);
    wait();
    touch(other, "second", kWrite);
    EXPECT_THAT(found(), IsEmpty()) << "wait " << &wait - waits.data();
    device.synchronize();
  }
}

TEST_P(Races, SurviveAWaitThatIsTooEarlyOrTheWrongWayRound) {
  const Event early = stream.record();
  touch(stream, "first", kWrite);
  other.wait(early);
  early.synchronize();
  stream.wait(other);
  other.synchronize();
  touch(other, "second", kRead);
  EXPECT_THAT(found(), ElementsAre("first / second"));
}

TEST_P(Races, AreNotHiddenByALaterNarrowerAccess) {
  touch(stream, "wide", kWrite);
  touch(stream, "narrow", kWrite, 0, 4);
  touch(stream, "read", kRead);
  touch(other, "late", kRead, 8, 4);
  EXPECT_THAT(found(), ElementsAre("wide / late"));
}

TEST_P(Races, IncludeInlineWork) {
  touch(cpu().default_stream(), "before", kWrite);
  touch(stream, "queued", kWrite);
  touch(cpu().default_stream(), "after", kRead);
  EXPECT_THAT(found(), ElementsAre("queued / after"));
}

TEST_P(Races, IncludeTheAllocationAndTheFree) {
  buffer = Buffer<char>(context, 16);
  touch(other, "use", kRead);
  buffer = {};
  EXPECT_THAT(found(), ElementsAre("allocate / use", "use / free"));
}

TEST_P(Races, SpareTheFreeOfWhatAStreamHolds) {
  for (const bool by_callback : {false, true}) {
    auto held = std::make_shared<Buffer<char>>(device, 16);
    device.synchronize();
    zero_async(stream, *held);
    touch(stream, "first", kWrite);
    if (by_callback) {
      stream.add_callback([owned = std::move(held)] {});
    } else {
      stream.keep_alive(std::move(held));
    }
    stream.impl().synchronize();  // A wait that the check does not hear of.
    touch(other, "second", kWrite);
    EXPECT_THAT(found(), ElementsAre("first / second"));
  }
}

TEST_P(Races, LeaveABlocksNextOwnerAlone) {
  for (int i = 0; i < 20; ++i) {
    Buffer<char>::zeros(stream, 16);
    Buffer<char>::zeros(other, 16);
  }
  EXPECT_THAT(found(), IsEmpty());
}

struct Recorder final : TraceListener {
  void on_submit(const TraceEvent& event) override {
    const std::lock_guard lock(mutex);
    submitted.push_back(event);
  }

  void on_complete(const TraceEvent& event, Time begin, Time end) override {
    const std::lock_guard lock(mutex);
    durations[event.id] = end - begin;
  }

  std::mutex mutex;
  std::vector<TraceEvent> submitted;
  std::map<uint64_t, Time::duration> durations;
};

class Traces : public OnDevice {};
SKERRY_TEST_ON(places(), Traces);

TEST_P(Traces, ReportEachOperationWhileTheListenerIsThere) {
  Buffer<int> buffer(context, 5);
  const auto recorder = std::make_shared<Recorder>();
  add_trace_listener(recorder);
  zero_async(stream, buffer);
  stream.add_callback([] { std::this_thread::sleep_for(std::chrono::milliseconds(10)); });
  remove_trace_listener(recorder);
  zero(stream, buffer);

  ASSERT_EQ(recorder->submitted.size(), 2);
  const TraceEvent& fill = recorder->submitted[0];
  EXPECT_EQ(fill.name, "fill8");
  EXPECT_EQ(fill.bytes, 20);
  EXPECT_EQ(fill.device, device.name());
  EXPECT_EQ(fill.stream, stream.name());
  EXPECT_EQ(recorder->durations.size(), 2);
  EXPECT_GE(recorder->durations[recorder->submitted[1].id], std::chrono::milliseconds(10));
  EXPECT_FALSE(detail::diagnosing());
}

TEST_P(Traces, MakeATimelineThatParsesWhateverTheNames) {
  const ScratchFile file;
  const std::string hostile = std::string("\"\\]},\n\t{} %s é") + '\0';
  {
    const auto writer = make_timeline_writer(file.path);
    add_trace_listener(writer);
    const Stream named(device, {.name = hostile});
    {
      const Operation operation(named, hostile, {});
    }
    {
      const Operation operation(stream, "not UTF-8 \xFF\xC3", {});
    }
    device.synchronize();
    remove_trace_listener(writer);
  }
  std::map<std::string, int> lane_of_span;
  std::map<int, std::string> lane_names;
  for (const auto& entry : nlohmann::json::parse(std::ifstream(file.path))) {
    if (entry["ph"] == "X") {
      EXPECT_GE(entry["dur"].get<double>(), 0);
      lane_of_span[entry["name"]] = entry["tid"];
    } else {
      lane_names[entry["tid"]] = entry["args"]["name"];
    }
  }
  EXPECT_EQ(lane_of_span.size(), 3);
  EXPECT_EQ(lane_names[lane_of_span.at(hostile)], hostile);
  EXPECT_THAT(lane_names[lane_of_span.at("Device.synchronize")], HasSubstr("host thread"));
}

TEST(TraceListeners, RefuseBadArguments) {
  const ScratchFile file;
  EXPECT_ERROR(ValueError, "null", add_trace_listener(nullptr));
  EXPECT_ERROR(ValueError, "cannot create", make_timeline_writer(file.path + "/below a file"));
}

}  // namespace
}  // namespace skerry::testing
