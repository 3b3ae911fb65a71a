// The choice among the integer kernels.
#include "simd/integer_gemm.h"

#include <atomic>

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/integer_gemm.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "simd/integer_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::simd::HWY_NAMESPACE {
namespace {

IntegerKernel best_kernel(bool signed_codes, [[maybe_unused]] bool has_small_pairs) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || (HWY_TARGET == HWY_NEON && HWY_ARCH_ARM_A64)
  static const bool has_dot = FourProducts::is_supported();
  if (has_dot) return kernel_with<FourProducts>(signed_codes);
#endif
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  if (has_small_pairs) return kernel_with<TwoPairs>(signed_codes);
#endif
  return kernel_with<TwoProducts>(signed_codes);
}

}  // namespace
}  // namespace skerry::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skerry::simd {
namespace {

std::atomic<IntegerKernel (*)(bool)> forced{nullptr};

}  // namespace

IntegerKernel integer_kernel(bool signed_codes, bool has_small_pairs) {
  if (auto* const choose = forced.load()) return choose(signed_codes);
  return SKERRY_SIMD_DISPATCH(best_kernel)(signed_codes, has_small_pairs);
}

void force_integer_kernel(IntegerKernel (*choose)(bool)) { forced = choose; }

}  // namespace skerry::simd
#endif
