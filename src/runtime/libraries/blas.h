// What the BLAS back ends implement.
#pragma once

#include <cstdint>
#include <string_view>

#include "skerry/base/dtype.h"
#include "skerry/runtime/blas.h"

namespace skerry::detail {

/// A checked batch of row-major products c[m, n] = alpha op(a)[m, k] op(b)[k, n] + beta c, with no
/// size of 0. A vector is a matrix of one column.
struct Product {
  struct Input {
    const void* data;
    blas::Transpose transpose;
    int row_stride;
    int64_t batch_stride;
  };

  struct Output {
    void* data;
    int row_stride;
    int64_t batch_stride;
  };

  std::string_view op;
  DType dtype;
  int count;
  int m;
  int n;
  int k;
  std::complex<double> alpha;  ///< Holds a value of any of the dtypes exactly.
  std::complex<double> beta;
  Input a;
  Input b;
  Output c;

  /// Whether gemv can compute it, with the row strides of b and c as the vectors' strides.
  bool is_matrix_vector() const { return n == 1 && b.transpose == blas::Transpose::kNo; }
};

/// `alpha` or `beta` in the product's own type.
template <class T>
T scalar_as(std::complex<double> value) {
  if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(value.real());
  } else {
    return T(value);
  }
}

void multiply_on_cpu(const Context& context, const Product& product);

/// Defined by cuda/blas.cc or no_cuda_libraries.cc.
void multiply_on_cuda(const Context& context, const Product& product);

}  // namespace skerry::detail
