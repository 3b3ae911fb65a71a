#include "simd/peak.h"

#include <cstdint>

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/peak.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace skerry::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

double multiply_and_add() {
  constexpr int kChains = 12;  // More than two FMA units of latency 4 or 5 can keep busy.
  constexpr int64_t kSteps = 2'000'000;
  const hn::ScalableTag<float> d;
  volatile float unknown = 0.5F;
  const auto half = hn::Set(d, unknown);
  hn::Vec<decltype(d)> chains[kChains];
  for (int i = 0; i < kChains; ++i) chains[i] = hn::Set(d, static_cast<float>(i));
  for (int64_t step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
    for (auto& chain : chains) chain = hn::MulAdd(chain, half, half);
  }
  for (int i = 1; i < kChains; ++i) chains[0] = hn::Add(chains[0], chains[i]);
  [[maybe_unused]] volatile float sink = hn::GetLane(hn::SumOfLanes(d, chains[0]));
  return 2.0 * kSteps * kChains * static_cast<double>(hn::Lanes(d));
}

}  // namespace
}  // namespace skerry::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skerry::simd {

double run_at_peak() { return SKERRY_SIMD_DISPATCH(multiply_and_add)(); }

}  // namespace skerry::simd
#endif
