// What only a whole process shows: its environment, its exit, and fork.
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <thread>

#include "skerry/runtime/diagnostics.h"
#include "skerry/runtime/parallel.h"
#include "skerry/tensor.h"
#include "support/buffers.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/gate.h"
#include "support/scratch_file.h"

namespace skerry::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

/// Expects `body` to exit normally and print `output` on stderr, in a fresh run of this program
/// with the variable `name` set.
void expect_run(const char* name, const std::string& value, const std::function<void()>& body,
                const ::testing::Matcher<const std::string&>& output) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  setenv(name, value.c_str(), /*overwrite=*/1);
  EXPECT_EXIT((body(), std::exit(::testing::Test::HasFailure() ? 1 : 0)),
              ::testing::ExitedWithCode(0), output);
  unsetenv(name);
}

/// Expects `body` to pass in a forked child. One that hangs is killed.
void expect_in_forked_child(const std::function<void()>& body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    EXPECT_NO_THROW(body());
    std::fflush(nullptr);
    _exit(::testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

void queue_slow_work(const Stream& stream) {
  stream.add_callback([] { std::this_thread::sleep_for(std::chrono::milliseconds(50)); });
}

TEST(Environment, SetsTheThreadCount) {
  expect_run("SKERRY_NUM_THREADS", "3", [] { EXPECT_EQ(get_num_threads(), 3); }, "");
}

TEST(Environment, WithABadThreadCountIsAnError) {
  expect_run(
      "SKERRY_NUM_THREADS", "3x", [] { EXPECT_ERROR(ValueError, "got '3x'", get_num_threads()); },
      "");
}

TEST(Environment, WithAnUnknownCheckIsReported) {
  expect_run("SKERRY_CHECK", "leaks,typo", [] {}, HasSubstr("got 'typo'"));
}

TEST(Environment, WithABadTracePathIsReported) {
  expect_run("SKERRY_TRACE", "/dev/null/trace.json", [] {}, HasSubstr("cannot create"));
}

class Exit : public OnDevice {};
SKERRY_TEST_ON(queued_places(), Exit);

TEST_P(Exit, WaitsForQueuedWork) {
  const auto body = [&] {
    queue_slow_work(stream);
    stream.add_callback([] { std::fputs("the last task ran", stderr); });
  };
  expect_run("SKERRY_CHECK", "", body, HasSubstr("the last task ran"));
}

TEST_P(Exit, ListsLeaksButNotGlobalsOrWhatQueuedWorkHolds) {
  const auto body = [&] {
    [[maybe_unused]] static const auto* volatile leaked = new Buffer<char>(context, 1111);
    static const Buffer<char> global(context, 2222);
    queue_slow_work(stream);
    stream.keep_alive(std::make_shared<Buffer<char>>(context, 3333));
  };
  expect_run("SKERRY_CHECK", "races, leaks", body,
             AllOf(HasSubstr("leak: 1111 bytes"), HasSubstr("on " + device.name()),
                   Not(HasSubstr("2222 bytes")), Not(HasSubstr("3333 bytes"))));
}

TEST_P(Exit, CompletesTheTimeline) {
  // The fresh run never returns to remove a file of its own, so it must make none.
  std::optional<ScratchFile> file;
  if (std::getenv("SKERRY_TRACE") == nullptr) file.emplace();
  const std::string path = file ? file->path : std::getenv("SKERRY_TRACE");
  expect_run("SKERRY_TRACE", path, [&] { queue_slow_work(stream); }, "");
  const auto timeline = nlohmann::json::parse(std::ifstream(path));
  EXPECT_EQ(timeline.back()["name"], "callback");
  EXPECT_GE(timeline.back()["dur"].get<double>(), 50e3);
}

TEST(Fork, LeavesTheCpuUsable) {
  const Stream stream(cpu());
  const auto work = [&] {
    std::atomic<int> pieces{0};
    parallel_for(8, 1, [&](int64_t, int64_t) { ++pieces; });
    EXPECT_EQ(pieces, 8);
    for (const Stream& on : {stream, Stream(cpu())}) {
      EXPECT_EQ(download(on, upload(on, counting(5))), counting(5));
    }
  };
  work();  // Starts the threads that the child will lack.
  expect_in_forked_child([&] {
    EXPECT_EQ(get_num_threads(), 1);
    work();
  });
  work();
}

TEST(Fork, LeavesUnfinishedWorkToTheParentAndSaysSo) {
  const Stream stream(cpu());
  std::atomic<int> runs{0};
  Gate gate(stream);
  stream.add_callback([&] { ++runs; });
  expect_in_forked_child([&] {
    EXPECT_ERROR(DeviceError, "unfinished at fork", stream.synchronize());
    stream.add_callback([&] { runs += 10; });
    stream.synchronize();
    EXPECT_EQ(runs, 10);
  });
  gate.open();
  stream.synchronize();
  EXPECT_EQ(runs, 1);
}

TEST(Fork, FindsNoLockHeldByAnotherThread) {
  const Stream stream(cpu());
  const auto take_locks = [&] {
    const Buffer<char> buffer(stream, 100);
    stream.record().is_done();
  };
  take_locks();
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      cpu().pool().stats();
      stream.is_done();
    }
  });
  for (int i = 0; i < 20; ++i) expect_in_forked_child(take_locks);
}

TEST(Fork, MakesCudaAnErrorAndLetsItsObjectsGo) {
  for (Device* device : devices()) {
    if (*device == cpu()) continue;
    std::optional<Stream> stream(std::in_place, *device);
    Tensor tensor = Tensor::zeros(*stream, {4}, DType::kInt32);
    Event event = stream->record();
    stream->synchronize();
    expect_in_forked_child([&] {
      EXPECT_ERROR(ValueError, "after fork", find_device("cuda"));
      EXPECT_ERROR(DeviceError, "after fork", Stream(*device));
      EXPECT_ERROR(DeviceError, "after fork", Buffer<int>(*device, 1));
      EXPECT_ERROR(DeviceError, "after fork", tensor.to_vector<int>());
      EXPECT_ERROR(DeviceError, "after fork", event.synchronize());
      tensor = {};
      event = {};
      stream.reset();
    });
    EXPECT_EQ(tensor.to_vector<int>(), std::vector<int>(4));
  }
}

}  // namespace
}  // namespace skerry::testing
