// A kernel for each reducer and each dtype.
#include "ops/reduce/norms.h"
#include "ops/reduce/reducers.h"
#include "skerry/cuda/reduce.cuh"

namespace skerry::dense {

using detail::cuda_reduce_kernel;
using detail::ReduceKernel;

ReduceKernel sum_kernel(OnCuda /*on*/, DType dtype, double divisor) {
  return visit_stored(dtype, [&]<class T>() {
    if constexpr (std::is_integral_v<T>) {
      return cuda_reduce_kernel<T, int64_t>(IntegerSum());
    } else {
      return cuda_reduce_kernel<T, T>(FloatSum<Wide<T>>{divisor});
    }
  });
}

ReduceKernel extreme_kernel(OnCuda /*on*/, Extremum op, DType dtype) {
  return visit_stored(dtype, [&]<class T>() {
    return cuda_reduce_kernel<T, Real<T>>(Extreme<Wide<T>, Extremum>{op});
  });
}

ReduceKernel norm_kernel(OnCuda /*on*/, double ord, DType dtype) {
  if (is_plain_power(ord, dtype)) {
    return visit_among<float, double, Float16, BFloat16, Complex<float>, Complex<double>>(
        dtype, [&]<class T>() {
          return cuda_reduce_kernel<T, Real<T>>(PowerSum<Wide<T>, int>{static_cast<int>(ord)});
        });
  }
  // Arithmetic sets the pace here, so halves are widened in a pass of their own.
  return visit_wide_float(dtype, [&]<class T>() {
    if constexpr (std::is_same_v<Real<T>, double>) {
      if (ord == 2) return cuda_reduce_kernel<T, double>(SquareSums());
    }
    return cuda_reduce_kernel<T, Real<T>>(ScaledPowerSum<T>{ord});
  });
}

}  // namespace skerry::dense
