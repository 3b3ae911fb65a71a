// Dense products of row-major matrices. On CUDA they go through cuBLAS.
//
// Each call queues its work on the context's stream; a `Stream` converts to a `Context`. Sizes and
// row strides are below 2^31. The output's span, from its first element to its last, may not
// overlap an input's. If `beta` is 0 the output is not read; if `alpha` is 0 the inputs are not.
#pragma once

#include <complex>
#include <concepts>
#include <cstdint>

#include "skerry/base/api.h"
#include "skerry/runtime/buffer.h"
#include "skerry/runtime/context.h"

namespace skerry::blas {

template <class T>
concept Scalar = std::same_as<T, float> || std::same_as<T, double> ||
                 std::same_as<T, std::complex<float>> || std::same_as<T, std::complex<double>>;

/// What a product makes of a stored matrix: op(a) below.
enum class Transpose : uint8_t { kNo, kYes, kConjugate };

/// Element (i, j) is `elements[i * row_stride + j]`. The sizes are as stored, before any transpose.
template <class T>
struct Matrix {
  BufferView<T> elements;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_stride = columns;
};

/// Element i is `elements[i * stride]`.
template <class T>
struct Vector {
  BufferView<T> elements;
  int64_t size = elements.size();
  int64_t stride = 1;
};

/// Product i uses the matrices that start `i` strides into a, b and c. A stride of 0 shares an
/// input among the products.
struct Batch {
  int64_t count = 1;
  int64_t a_stride = 0;
  int64_t b_stride = 0;
  int64_t c_stride = 0;
};

/// y = alpha op(a) x + beta y.
template <Scalar T>
SKERRY_API void gemv(const Context& context, Transpose transpose_a, T alpha,
                     const Matrix<const T>& a, const Vector<const T>& x, T beta,
                     const Vector<T>& y);

/// c = alpha op(a) op(b) + beta c.
template <Scalar T>
SKERRY_API void gemm(const Context& context, Transpose transpose_a, Transpose transpose_b, T alpha,
                     const Matrix<const T>& a, const Matrix<const T>& b, T beta,
                     const Matrix<T>& c);

/// `gemm` for each product of `batch`. No two of the outputs may share an element.
template <Scalar T>
SKERRY_API void gemm_batched(const Context& context, Transpose transpose_a, Transpose transpose_b,
                             T alpha, const Matrix<const T>& a, const Matrix<const T>& b, T beta,
                             const Matrix<T>& c, const Batch& batch);

}  // namespace skerry::blas
