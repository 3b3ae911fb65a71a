// The machine's FMA peak, read bandwidth and speed of gathering. The Python benchmarks load this
// with ctypes, so that they can measure the limits in turn with the kernels.
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <numeric>
#include <vector>

#include "simd/peak.h"
#include "simd/targets.h"
#include "skerry/runtime/buffer.h"
#include "skerry/runtime/parallel.h"
#include "skerry/runtime/simd.h"
#include "skerry/runtime/transfer.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "machine_limits.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace skerry::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Returns the bytes read.
double read_floats(const float* data, int64_t count) {
  constexpr int kChains = 12;
  const hn::ScalableTag<float> d;
  const int64_t steps = count / (kChains * hn::Lanes(d));
  hn::Vec<decltype(d)> chains[kChains];
  for (auto& chain : chains) chain = hn::Zero(d);
  for (int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 12
    for (int i = 0; i < kChains; ++i)
      chains[i] = hn::Add(chains[i], hn::Load(d, data + (step * kChains + i) * hn::Lanes(d)));
  }
  for (int i = 1; i < kChains; ++i) chains[0] = hn::Add(chains[0], chains[i]);
  [[maybe_unused]] volatile float sink = hn::GetLane(hn::SumOfLanes(d, chains[0]));
  return 4.0 * steps * kChains * hn::Lanes(d);
}

/// Adds up rows of 64, and writes nothing. `ahead` is how far it prefetches, if at all.
void add_rows(const float* table, const int32_t* ids, int64_t count, int ahead) {
  const hn::ScalableTag<float> d;
  constexpr int kWidth = 64;
  constexpr int kLanes = hn::MaxLanes(d);
  constexpr int kChains = std::min(kWidth / kLanes, 16);
  hn::Vec<decltype(d)> chains[kChains];
  for (auto& chain : chains) chain = hn::Zero(d);
  for (int64_t k = 0; k < count; ++k) {
    if (ahead > 0 && k + ahead < count) {
      const float* later = table + int64_t{ids[k + ahead]} * kWidth;
#pragma GCC unroll 4
      for (int i = 0; i < kWidth; i += 16) __builtin_prefetch(later + i);
    }
    const float* row = table + int64_t{ids[k]} * kWidth;
#pragma GCC unroll 64
    for (int v = 0; v < kWidth / kLanes; ++v)
      chains[v % kChains] = hn::Add(chains[v % kChains], hn::LoadU(d, row + v * kLanes));
  }
  for (int i = 1; i < kChains; ++i) chains[0] = hn::Add(chains[0], chains[i]);
  [[maybe_unused]] volatile float sink = hn::GetLane(hn::SumOfLanes(d, chains[0]));
}

}  // namespace skerry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skerry {
namespace {

/// Runs `work(thread)` on every thread at once, and returns their total per second.
template <class Work>
double total_rate(const char* target, int threads, Work work) {
  set_simd_target(target);
  set_num_threads(threads);
  std::vector<double> amounts(threads);
  const auto start = std::chrono::steady_clock::now();
  parallel_for(threads, 1, [&](int64_t thread, int64_t) { amounts[thread] = work(thread); });
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  return std::accumulate(amounts.begin(), amounts.end(), 0.0) / seconds.count();
}

}  // namespace

/// In float32 operations per second, over a few milliseconds.
extern "C" SKERRY_API double fma_peak(const char* target, int threads) {
  return total_rate(target, threads, [](int64_t) { return simd::run_at_peak(); });
}

/// In bytes per second, over far more memory than the caches hold.
extern "C" SKERRY_API double read_bandwidth(const char* target, int threads) {
  static const auto memory = Buffer<float>::zeros(Context(), int64_t{1} << 27);
  const int64_t share = memory.size() / threads / 16 * 16;
  return total_rate(target, threads, [&](int64_t thread) {
    return SKERRY_SIMD_DISPATCH(read_floats)(memory.data() + thread * share, share);
  });
}

/// Reads the listed rows of a [rows, 64] table, and returns the rows per second.
extern "C" SKERRY_API double gather_rows(const char* target, int threads, const float* table,
                                         const int32_t* ids, int64_t count, int ahead) {
  return total_rate(target, threads, [&](int64_t thread) {
    const int64_t first = count * thread / threads;
    const int64_t share = count * (thread + 1) / threads - first;
    SKERRY_SIMD_DISPATCH(add_rows)(table, ids + first, share, ahead);
    return static_cast<double>(share);
  });
}

}  // namespace skerry
#endif
