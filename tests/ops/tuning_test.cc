#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "ops/tuning/cache.h"
#include "ops/tuning/contest.h"
#include "ops/tuning/tuner.h"
#include "skerry/conv/autotune.h"
#include "support/devices.h"

namespace skerry::tuning {
namespace {

namespace fs = std::filesystem;

struct Outcome {
  int winner;
  double seconds;
  int calls;
};

/// Plays a contest with made-up times. `noise(call)` multiplies them.
template <class Noise>
Outcome play(const std::vector<double>& costs, int most_calls, Noise noise) {
  Contest contest(static_cast<int>(costs.size()));
  Outcome outcome{};
  for (; outcome.calls < most_calls && !contest.is_over(); ++outcome.calls) {
    const double work = 1 + outcome.calls % 3 * 0.4;
    const auto trial = contest.next_trial(work);
    const double seconds = costs[trial.value_or(contest.leader())] * work;
    if (trial) contest.record(*trial, work, seconds * noise(outcome.calls));
    outcome.seconds += seconds / work;
  }
  outcome.winner = contest.leader();
  return outcome;
}

double quiet(int /*call*/) { return 1; }

TEST(ContestTest, FindsTheFastestThroughNoiseAndChangingSizes) {
  const Outcome outcome =
      play({1, 1.1, 0.8, 0.9}, 1000, [](int call) { return call % 5 == 3 ? 3 : 1; });
  EXPECT_EQ(outcome.winner, 2);
  EXPECT_LT(outcome.calls, 200);
}

TEST(ContestTest, KeepsTheDefaultInANearTie) { EXPECT_EQ(play({1, 0.99}, 100, quiet).winner, 0); }

TEST(ContestTest, LosesABoundedShareOfTheTime) {
  for (const int calls : {10, 100, 1000}) {
    const Outcome outcome = play({1, 10, 10, 10, 10}, calls, quiet);
    EXPECT_LE(outcome.seconds, 1.1 * outcome.calls + 10) << calls;
  }
}

/// Gives each test an empty cache and a tuner that knows nothing.
class TunerTest : public testing::OnDevice {
 protected:
  TunerTest() {
    setenv("SKERRY_CACHE_DIR", folder.c_str(), 1);
    set_autotune(true);
    forget_choices();
  }

  ~TunerTest() override { fs::remove_all(folder); }

  /// The candidate that ran. The first sleeps so long that no hiccup of the machine hides it.
  int call(const Problem& problem = kProblem) {
    std::vector<int> ran;
    run(context, problem, kNames, [&](int candidate) {
      ran.push_back(candidate);
      stream.add_callback(
          [=] { std::this_thread::sleep_for(std::chrono::milliseconds(candidate == 0 ? 30 : 2)); });
    });
    stream.synchronize();
    EXPECT_EQ(ran.size(), 1);
    return ran.at(0);
  }

  /// The candidate that the tuner settles on.
  int tune() {
    for (int i = 0; i < 10'000; ++i) {
      const int candidate = call();
      if (last_choice().is_final) return candidate;
    }
    return -1;
  }

  std::vector<fs::path> files() const {
    std::vector<fs::path> found;
    for (const auto& entry : fs::recursive_directory_iterator(folder)) {
      if (!entry.is_directory()) found.push_back(entry.path());
    }
    return found;
  }

  static constexpr Problem kProblem{"test", DType::kFloat32, 64, 64, 27, 100'000};
  static constexpr std::array<std::string_view, 2> kNames{"slow", "fast"};
  const fs::path folder = fs::temp_directory_path() / ("skerry-tuner-" + std::to_string(getpid()));
};

TEST_P(TunerTest, StartsWithTheDefaultAndStoresTheWinner) {
  EXPECT_EQ(call(), 0);
  EXPECT_EQ(tune(), 1);
  ASSERT_EQ(files().size(), 1);
  EXPECT_EQ(files()[0].parent_path().filename(), "tuning-v1");

  forget_choices();
  Problem problem = kProblem;
  problem.pairs = 70'000;
  EXPECT_EQ(call(problem), 1);
  EXPECT_TRUE(last_choice().is_final);
  for (const Problem& other : {Problem{"other", DType::kFloat32, 64, 64, 27, 100'000},
                               Problem{"test", DType::kFloat16, 64, 64, 27, 100'000},
                               Problem{"test", DType::kFloat32, 32, 64, 27, 100'000},
                               Problem{"test", DType::kFloat32, 64, 32, 27, 100'000},
                               Problem{"test", DType::kFloat32, 64, 64, 27, 200'000}}) {
    EXPECT_EQ(call(other), 0);
  }
}

TEST_P(TunerTest, DoesNothingWhileOff) {
  set_autotune(false);
  for (int i = 0; i < 4; ++i) EXPECT_EQ(call(), 0);
  EXPECT_FALSE(fs::exists(folder));
}

SKERRY_TEST_ON(testing::places(), TunerTest);

using TunerCacheTest = TunerTest;

TEST_P(TunerCacheTest, ReadsFormatOne) {
  fs::create_directories(folder / "tuning-v1");
  std::ofstream(folder / "tuning-v1/af63dc4c8601ec8c.json")
      << R"({"choice":"8 lines","key":"a","version":1})";
  EXPECT_EQ(load_choice("a"), "8 lines");
}

TEST_P(TunerCacheTest, IgnoresAndReplacesADamagedFile) {
  const std::string key = "a \"quoted\"\nkey";
  store_choice(key, "fast");
  const fs::path file = files().at(0);
  for (const std::string& text :
       {std::string(), std::string(R"({"choice":"fa)"), std::string("[1]"),
        std::string(100'000, '['), std::string("\0\xff", 2),
        std::string(R"({"version":1,"key":"other","choice":"fast"})"),
        std::string(R"({"version":1,"key":"a \"quoted\"\nkey","choice":7})")}) {
    std::ofstream(file) << text;
    EXPECT_EQ(load_choice(key), std::nullopt);
    store_choice(key, "fast");
    EXPECT_EQ(load_choice(key), "fast");
  }
}

TEST_P(TunerCacheTest, TunesWhereNothingCanBeWritten) {
  std::ofstream(folder) << "a file where the folder should be";
  EXPECT_EQ(tune(), 1);
}

TEST_P(TunerCacheTest, ProcessesThatShareItSeeOnlyWholeFiles) {
  store_choice("shared", "first");
  std::vector<pid_t> children;
  for (const char* name : {"one", "two", "three"}) {
    children.push_back(fork());
    if (children.back() != 0) continue;
    bool whole = true;
    for (int i = 0; i < 100; ++i) {
      store_choice("shared", name);
      whole &= load_choice("shared").has_value();
    }
    store_choice(name, name);
    _exit(whole ? 0 : 1);
  }
  for (const pid_t child : children) {
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  for (const char* name : {"one", "two", "three"}) EXPECT_EQ(load_choice(name), name);
  EXPECT_EQ(files().size(), 4);
}

SKERRY_TEST_ON(std::vector{testing::places().front()}, TunerCacheTest);

}  // namespace
}  // namespace skerry::tuning
