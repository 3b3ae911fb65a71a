// The machine's FMA peak and read bandwidth. The Python benchmarks load this with ctypes, so that
// they can measure the limits in turn with the kernels.
#include <chrono>
#include <cstdint>
#include <numeric>
#include <vector>

#include "simd/peak.h"
#include "simd/targets.h"
#include "skerry/buffer.h"
#include "skerry/parallel.h"
#include "skerry/simd.h"
#include "skerry/transfer.h"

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

}  // namespace skerry
#endif
