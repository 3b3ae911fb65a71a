// Tensors as batches of matrices.
#pragma once

#include <complex>
#include <cstdint>
#include <initializer_list>

#include "base/visit_dtype.h"
#include "skerry/base/dims.h"
#include "skerry/tensor.h"

namespace skerry::dense {

/// The axes before the last two.
inline Dims batch_of(const Tensor& matrices) {
  return {matrices.shape().begin(), matrices.shape().end() - 2};
}

inline int64_t rows_of(const Tensor& matrices) { return matrices.shape()[matrices.ndim() - 2]; }
inline int64_t columns_of(const Tensor& matrices) { return matrices.shape().back(); }

inline Dims followed_by(Dims batch, std::initializer_list<int64_t> extents) {
  batch.insert(batch.end(), extents);
  return batch;
}

/// With the type that BLAS and LAPACK have for `dtype`.
template <class Visitor>
decltype(auto) visit_blas_type(DType dtype, Visitor&& visitor) {
  return visit_dtype<float, double, std::complex<float>, std::complex<double>>(dtype, visitor);
}

}  // namespace skerry::dense
