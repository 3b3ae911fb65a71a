// A kernel for each group of ops and each dtype.
#include "ops/elementwise/functions.h"

namespace skerry::dense {

using detail::cuda_map_kernel;
using detail::MapKernel;

MapKernel kernel_for(OnCuda /*on*/, BinaryOp op, DType dtype) {
  return visit_stored(dtype,
                      [&]<class T>() { return cuda_map_kernel<T, T, T>(Binary<BinaryOp>{op}); });
}

MapKernel kernel_for(OnCuda /*on*/, Comparison op, DType dtype) {
  return visit_stored(
      dtype, [&]<class T>() { return cuda_map_kernel<bool, T, T>(Compare<Comparison>{op}); });
}

MapKernel kernel_for(OnCuda /*on*/, UnaryOp op, DType dtype) {
  return visit_stored(dtype, [&]<class T>() {
    if constexpr (kIsComplex<T>) {
      if (op == UnaryOp::kAbs) return cuda_map_kernel<Real<T>, T>(Magnitude());
    }
    return cuda_map_kernel<T, T>(Unary<UnaryOp>{op});
  });
}

MapKernel kernel_for(OnCuda /*on*/, Predicate op, DType dtype) {
  return visit_among<float, double, Float16, BFloat16, Complex<float>, Complex<double>>(
      dtype, [&]<class T>() { return cuda_map_kernel<bool, T>(Classify<Predicate>{op}); });
}

MapKernel where_kernel(OnCuda /*on*/, DType dtype) {
  return visit_stored(dtype,
                      [&]<class T>() { return cuda_map_kernel<T, uint8_t, T, T>(Choose()); });
}

}  // namespace skerry::dense
