// The loops of sums and extremes.
#include "ops/iterator/cpu/loops.h"
#include "ops/reduce/cpu/sums.h"
#include "ops/reduce/reducers.h"

namespace skerry::dense {
namespace {

using detail::cpu_reduce_kernel;
using detail::ReduceKernel;

template <class T, Extremum kOp>
ReduceKernel fixed_extreme() {
  using Reducer = Extreme<T, Fixed<kOp>>;
  using Element = typename Reducer::Element;
  if constexpr (std::is_arithmetic_v<T> && sizeof(T) >= 4 && kOp <= Extremum::kMin) {
    using Loops = detail::ReduceLoops<Reducer, Element>;
    return cpu_reduce_kernel<Element>(Reducer(), widest<&Loops::fold_along, Element>(),
                                      widest<&Loops::fold_across, Element>());
  } else {
    return cpu_reduce_kernel<Element>(Reducer());
  }
}

}  // namespace

ReduceKernel sum_kernel(OnCpu /*on*/, DType dtype, double divisor) {
  return visit_wide(dtype, [&]<class T>() {
    if constexpr (std::is_integral_v<T>) {
      return cpu_reduce_kernel<int64_t>(IntegerSum());
    } else if constexpr (std::is_same_v<T, float>) {
      return float_sum_kernel(FloatSum<T>{divisor}, Term::kValue, dtype);
    } else {
      return cpu_reduce_kernel<T>(FloatSum<T>{divisor});
    }
  });
}

ReduceKernel extreme_kernel(OnCpu /*on*/, Extremum op, DType dtype) {
  return visit_wide(dtype, [&]<class T>() {
    using enum Extremum;
    if constexpr (!std::is_integral_v<T>) {
      if (op == kMaxMagnitude) return fixed_extreme<T, kMaxMagnitude>();
      if (op == kMinMagnitude) return fixed_extreme<T, kMinMagnitude>();
    }
    using Ordered = Real<T>;  // Complex numbers do not come this far.
    return op == kMax ? fixed_extreme<Ordered, kMax>() : fixed_extreme<Ordered, kMin>();
  });
}

}  // namespace skerry::dense
