// Compiles the primitives for every SIMD target.
#include "ops/attention/cpu/primitives.h"

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/attention/cpu/primitives.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/attention/cpu/dense-inl.h"
#include "ops/attention/cpu/softmax-inl.h"
#include "ops/gather/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
#include "ops/gather/engine-inl.h"
// In this order.
#include "ops/attention/cpu/batch-inl.h"

namespace skerry::attention::HWY_NAMESPACE {

template <class T, class Sum = SumType<T>>
Primitives<Sum> table_for() {
  return {.load = load<T>,
          .store = store<T>,
          .transpose = transpose<Sum>,
          .multiply = product<Sum, false>,
          .accumulate = product<Sum, true>,
          .dots = dots<T>,
          .combine = combine<T>,
          .soften_box = soften_box<Sum>,
          .soften_batch = soften_batch<Sum>,
          .differentiate_box = differentiate_box<Sum>,
          .differentiate_batch = differentiate_batch<Sum>,
          .draw = draw<Sum>,
          .softmax = softmax<Sum>};
}

}  // namespace skerry::attention::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skerry::attention {

template <>
Primitives<float> primitives_for(DType dtype) {
  return visit_dtype<float, Float16, BFloat16>(
      dtype, []<class T>() { return SKERRY_SIMD_DISPATCH(table_for<T>)(); });
}

template <>
Primitives<double> primitives_for(DType /*dtype*/) {
  return SKERRY_SIMD_DISPATCH(table_for<double>)();
}

}  // namespace skerry::attention
#endif
