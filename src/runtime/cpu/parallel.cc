#include "skerry/runtime/parallel.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <chrono>
#include <exception>
#include <thread>
#include <vector>

#include "base/check.h"
#include "base/environment.h"
#include "base/fork.h"
#include "base/math.h"
#include "runtime/cpu/quota.h"

namespace skerry {
namespace {

std::atomic<int> chosen_threads{0};
thread_local bool in_parallel_for = false;

/// 0 if the variable is not set.
int threads_from_environment() {
  const std::string_view text = environment("SKERRY_NUM_THREADS");
  if (text.empty()) return 0;
  int count = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), count).ptr;
  if (end != text.data() + text.size() || count < 1 || count > kMaxThreads) {
    fail("SKERRY_NUM_THREADS", "must be a whole number from 1 to {}, got '{}'", kMaxThreads, text);
  }
  return count;
}

/// Calls `work(worker)` on up to `workers` threads, the caller's among them.
void run_team(int workers, FunctionRef<void(int)> work) {
#ifdef SKERRY_PLAIN_THREADS  // ThreadSanitizer cannot see libgomp's barriers.
  std::vector<std::jthread> threads;
  for (int worker = 1; worker < workers; ++worker) threads.emplace_back(work, worker);
  work(0);
#else
#pragma omp parallel num_threads(workers)
  work(omp_get_thread_num());
#endif
}

/// A worker's own run of pieces, on a cache line of its own.
struct alignas(64) Share {
  bool has_pieces() const { return next.load(std::memory_order_relaxed) < end; }

  std::atomic<int64_t> next;
  int64_t end;
};

/// Gives the owner of `share` a moment to start its last piece. A short piece would take longer to
/// move to a helper's cache, and back for the next loop, than to wait for.
void let_owner_finish(const Share& share) {
  using Clock = std::chrono::steady_clock;
  if (!share.has_pieces()) return;
  const Clock::time_point deadline = Clock::now() + std::chrono::microseconds(10);
  while (share.has_pieces() && Clock::now() < deadline) {
  }
}

}  // namespace

int get_num_threads() {
  if (is_forked_child()) return 1;
  if (const int chosen = chosen_threads.load(std::memory_order_relaxed)) return chosen;
  static const int from_environment = threads_from_environment();
  if (from_environment > 0) return from_environment;
  // OMP_NUM_THREADS is the user's own choice, and outranks a container's quota.
  static const int within_quota =
      threads_within(environment("OMP_NUM_THREADS").empty() ? cpu_quota() : std::nullopt);
  return std::min(omp_get_max_threads(), within_quota);
}

void set_num_threads(int count) {
  if (count < 1 || count > kMaxThreads) {
    fail("set_num_threads", "count must be from 1 to {}, got {}", kMaxThreads, count);
  }
  chosen_threads = count;
}

void parallel_for(int64_t n, int64_t grain, FunctionRef<void(int64_t, int64_t)> body) {
  parallel_for(n, grain, kMaxThreads, [&](int64_t begin, int64_t end, int) { body(begin, end); });
}

void parallel_for(int64_t n, int64_t grain, int workers,
                  FunctionRef<void(int64_t, int64_t, int)> body) {
  if (n < 0 || grain < 1 || workers < 1) {
    fail("parallel_for", "needs n >= 0, grain >= 1 and workers >= 1, got {}, {} and {}", n, grain,
         workers);
  }
  const int64_t pieces = ceil_div(n, grain);
  const auto run_piece = [&](int64_t piece, int worker) {
    const int64_t begin = piece * grain;
    body(begin, begin + std::min(grain, n - begin), worker);
  };
  const int team = static_cast<int>(std::min<int64_t>({pieces, workers, get_num_threads()}));
  if (team <= 1 || in_parallel_for) {
    for (int64_t piece = 0; piece < pieces; ++piece) run_piece(piece, 0);
    return;
  }

  // A worker starts on a run of neighbouring pieces, which keeps its cache warm within a loop and
  // from one loop to the next. Then it helps the others, which evens out their loads.
  std::vector<Share> shares(team);
  for (int64_t worker = 0, begin = 0; worker < team; ++worker) {
    shares[worker].next = begin;
    begin += pieces / team + (worker < pieces % team ? 1 : 0);
    shares[worker].end = begin;
  }
  std::atomic<bool> failed{false};
  std::exception_ptr error;
  run_team(team, [&](int worker) {
    in_parallel_for = true;
    try {
      for (int turn = 0; turn < team; ++turn) {
        Share& share = shares[(worker + turn) % team];
        if (turn == 1) let_owner_finish(share);
        while (share.has_pieces() && !failed) {
          const int64_t piece = share.next.fetch_add(1, std::memory_order_relaxed);
          if (piece < share.end) run_piece(piece, worker);
        }
      }
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
    in_parallel_for = false;
  });
  if (error) std::rethrow_exception(error);
}

}  // namespace skerry
