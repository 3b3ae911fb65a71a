#include "skerry/runtime/parallel.h"

#include <gmock/gmock.h>

#include <array>
#include <atomic>
#include <chrono>
#include <mutex>
#include <set>
#include <stdexcept>
#include <thread>
#include <utility>

#include "support/errors.h"

namespace skerry::testing {
namespace {

class ParallelFor : public ::testing::Test {
 protected:
  using Pieces = std::multiset<std::pair<int64_t, int64_t>>;

  void SetUp() override { set_num_threads(4); }
  void TearDown() override { set_num_threads(threads_before_); }

  static Pieces pieces_of(int64_t n, int64_t grain) {
    std::mutex mutex;
    Pieces pieces;
    parallel_for(n, grain, [&](int64_t begin, int64_t end) {
      const std::lock_guard lock(mutex);
      pieces.emplace(begin, end);
    });
    return pieces;
  }

 private:
  const int threads_before_ = get_num_threads();
};

TEST_F(ParallelFor, CutsByTheGrainAtAnyThreadCount) {
  constexpr int64_t kHalf = int64_t{1} << 62;
  for (const int threads : {1, 2, 3, 7}) {
    set_num_threads(threads);
    EXPECT_EQ(pieces_of(0, 3), Pieces{});
    EXPECT_EQ(pieces_of(2, INT64_MAX), (Pieces{{0, 2}}));
    EXPECT_EQ(pieces_of(13, 3), (Pieces{{0, 3}, {3, 6}, {6, 9}, {9, 12}, {12, 13}}));
    EXPECT_EQ(pieces_of(INT64_MAX, kHalf), (Pieces{{0, kHalf}, {kHalf, INT64_MAX}}));
  }
}

TEST_F(ParallelFor, RunsPiecesAtOnceAndSharesOutThoseOfAStuckWorker) {
  std::atomic<int> finished{0};
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  parallel_for(40, 1, [&](int64_t begin, int64_t) {
    while (begin == 0 && finished < 39) {
      ASSERT_LT(std::chrono::steady_clock::now(), deadline);
      std::this_thread::yield();
    }
    ++finished;
  });
  EXPECT_EQ(finished, 40);
}

TEST_F(ParallelFor, GivesConcurrentCallsDifferentWorkers) {
  std::array<std::atomic<bool>, 3> busy{};
  parallel_for(300, 1, 3, [&](int64_t, int64_t, int worker) {
    EXPECT_FALSE(busy.at(worker).exchange(true));
    std::this_thread::yield();
    busy.at(worker) = false;
  });
}

TEST_F(ParallelFor, NestsInTheCallingThread) {
  std::atomic<int> calls{0};
  parallel_for(4, 1, [&](int64_t, int64_t) {
    const auto outer = std::this_thread::get_id();
    parallel_for(5, 1, [&](int64_t, int64_t) { calls += std::this_thread::get_id() == outer; });
  });
  EXPECT_EQ(calls, 20);
}

TEST_F(ParallelFor, RethrowsAndStaysUsable) {
  const auto throw_late = [](int64_t begin, int64_t) {
    if (begin >= 50) throw std::out_of_range("late");
  };
  EXPECT_ERROR(std::out_of_range, "late", parallel_for(100, 1, throw_late));
  EXPECT_EQ(pieces_of(100, 1).size(), 100);
}

TEST_F(ParallelFor, RefusesBadArguments) {
  EXPECT_ERROR(ValueError, "got -1", pieces_of(-1, 1));
  EXPECT_ERROR(ValueError, "got 1, 0", pieces_of(1, 0));
  EXPECT_ERROR(ValueError, "got 0", set_num_threads(0));
  EXPECT_ERROR(ValueError, "got 1025", set_num_threads(kMaxThreads + 1));
  EXPECT_EQ(get_num_threads(), 4);
}

}  // namespace
}  // namespace skerry::testing
