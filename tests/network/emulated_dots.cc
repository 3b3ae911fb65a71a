#include "network/emulated_dots.h"

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "network/emulated_dots.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "simd/integer_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::simd::HWY_NAMESPACE {
namespace {

template <class Byte>
struct EmulatedDot {
  using Factor = Byte;

  static HWY_NOINLINE Words mul_add(Words a, Words b, Words sum) {
    const SumTag<int32_t> d;
    int32_t lanes[3][kLanes<int32_t>];
    hn::StoreU(a, d, lanes[0]);
    hn::StoreU(b, d, lanes[1]);
    hn::StoreU(sum, d, lanes[2]);
    for (int i = 0; i < 4 * kLanes<int32_t>; ++i) {
      const int shift = 8 * (i % 4);
      const int product = static_cast<Byte>(lanes[0][i / 4] >> shift) *
                          static_cast<int8_t>(lanes[1][i / 4] >> shift);
      lanes[2][i / 4] = static_cast<int32_t>(int64_t{lanes[2][i / 4]} + product);
    }
    return hn::LoadU(d, lanes[2]);
  }
};

template <class Byte>
IntegerKernel emulated_kernel(bool signed_codes) {
  return kernel_with<EmulatedDot<Byte>>(signed_codes);
}

}  // namespace
}  // namespace skerry::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skerry::testing {

simd::IntegerKernel with_emulated_vnni(bool signed_codes) {
  using namespace simd;
  return SKERRY_SIMD_DISPATCH(emulated_kernel<uint8_t>)(signed_codes);
}

simd::IntegerKernel with_emulated_sdot(bool signed_codes) {
  using namespace simd;
  return SKERRY_SIMD_DISPATCH(emulated_kernel<int8_t>)(signed_codes);
}

}  // namespace skerry::testing
#endif
