// The loops of sums and extremes.
#include "ops/iterator/cpu/loops.h"
#include "ops/reduce/cpu/lanewise.h"
#include "ops/reduce/cpu/sums.h"
#include "ops/reduce/reducers.h"

namespace skerry::dense {
namespace {

using detail::cpu_reduce_kernel;
using detail::ReduceKernel;

template <class T, Extremum kOp>
ReduceKernel fixed_extreme(DType dtype) {
  using Reducer = Extreme<T, Fixed<kOp>>;
  using Element = typename Reducer::Element;
  if constexpr (std::is_floating_point_v<T>) {
    return kernel_with<T>(Reducer(), extreme_loops(kOp, dtype), dtype);
  } else if constexpr (std::is_integral_v<T> && sizeof(T) >= 4) {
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
      const DType read = dtype == DType::kInt64 ? dtype : DType::kInt32;
      return kernel_with<int64_t>(IntegerSum(), integer_sum_loops(read), read);
    } else if constexpr (std::is_same_v<T, float>) {
      return kernel_with<T>(FloatSum<T>{divisor}, sum_loops(Term::kValue, dtype), dtype);
    } else if constexpr (std::is_same_v<T, double>) {
      ReduceKernel kernel =
          kernel_with<T>(FloatSum<T>{divisor}, float64_sum_loops(Term::kValue), dtype);
      kernel.fold_strided = fold_strided<FloatSum<T>, T>;
      return kernel;
    } else {
      return cpu_reduce_kernel<T>(FloatSum<T>{divisor});
    }
  });
}

ReduceKernel extreme_kernel(OnCpu /*on*/, Extremum op, DType dtype) {
  return visit_wide(dtype, [&]<class T>() {
    using enum Extremum;
    if constexpr (!std::is_integral_v<T>) {
      if (op == kMaxMagnitude) return fixed_extreme<T, kMaxMagnitude>(dtype);
      if (op == kMinMagnitude) return fixed_extreme<T, kMinMagnitude>(dtype);
    }
    using Ordered = Real<T>;  // Complex numbers do not come this far.
    return op == kMax ? fixed_extreme<Ordered, kMax>(dtype) : fixed_extreme<Ordered, kMin>(dtype);
  });
}

}  // namespace skerry::dense
