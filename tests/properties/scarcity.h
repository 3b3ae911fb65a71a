// Memory that runs out on request: a context's allocator, and the C++ heap of this program.
#pragma once

#include <atomic>
#include <cstdint>

#include "skerry/runtime/allocator.h"

namespace skerry::testing {

/// Any request for more is refused, so that a wild size is an error and not a long run.
inline constexpr int64_t kLargestBlock = 8 << 20;

/// Makes one of the next allocations fail.
class Countdown {
 public:
  void start(int64_t successes) { left_ = successes; }

  /// Returns whether the failure happened.
  bool stop() { return left_.exchange(kNever) < 0; }

  bool fails_now() { return left_.fetch_sub(1, std::memory_order_relaxed) == 0; }

 private:
  static constexpr int64_t kNever = INT64_MAX;
  std::atomic<int64_t> left_ = kNever;
};

/// Governs `operator new`.
Countdown& heap_countdown();

class ScarceAllocator : public Allocator {
 public:
  void* allocate(int64_t bytes, const Stream& stream) override;
  void deallocate(void* data, int64_t bytes, const Stream& stream) noexcept override;

  Countdown countdown;
  std::atomic<int64_t> bytes_in_use = 0;
};

}  // namespace skerry::testing
