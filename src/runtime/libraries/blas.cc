// Checks a product once for all devices.
#include "runtime/libraries/blas.h"

#include <array>
#include <limits>

#include "base/check.h"
#include "runtime/libraries/strided.h"
#include "runtime/overlap.h"
#include "skerry/runtime/operation.h"

namespace skerry::blas {
namespace {

using detail::Strided;

/// What the caller calls the operation and its operands.
struct Names {
  std::string_view op;
  std::string_view b;
  std::string_view c;
};

void check_range(std::string_view op, std::string_view argument, std::string_view field,
                 int64_t value, int64_t least, int64_t most = std::numeric_limits<int>::max()) {
  if (value < least || value > most) {
    fail(op, "{}.{} must be from {} to {}, got {}", argument, field, least, most, value);
  }
}

template <class T>
Strided checked_layout(std::string_view op, std::string_view argument, const Matrix<T>& matrix,
                       int64_t count, int64_t batch_stride) {
  check_range(op, argument, "rows", matrix.rows, 0);
  check_range(op, argument, "columns", matrix.columns, 0);
  check_range(op, argument, "row_stride", matrix.row_stride, matrix.columns);
  if (batch_stride < 0) {
    fail(op, "batch.{}_stride must not be negative, got {}", argument, batch_stride);
  }
  return {{1, count, matrix.rows, matrix.columns}, {0, batch_stride, matrix.row_stride, 1}};
}

template <class T>
std::array<int64_t, 2> shape_of(const Matrix<T>& matrix, Transpose transpose = Transpose::kNo) {
  if (transpose == Transpose::kNo) return {matrix.rows, matrix.columns};
  return {matrix.columns, matrix.rows};
}

template <class T>
Matrix<T> as_column(std::string_view argument, const Vector<T>& vector) {
  check_range("gemv", argument, "size", vector.size, 0);
  check_range("gemv", argument, "stride", vector.stride, 1);
  return {vector.elements, vector.size, 1, vector.stride};
}

template <class T>
void multiply(const Names& names, const Context& context, Transpose transpose_a,
              Transpose transpose_b, T alpha, const Matrix<const T>& a, const Matrix<const T>& b,
              T beta, const Matrix<T>& c, const Batch& batch) {
  const std::string_view op = names.op;
  const Stream& stream = context.stream();
  check_range(op, "batch", "count", batch.count, 0);
  const Strided a_layout = checked_layout(op, "a", a, batch.count, batch.a_stride);
  const Strided b_layout = checked_layout(op, names.b, b, batch.count, batch.b_stride);
  const Strided c_layout = checked_layout(op, names.c, c, batch.count, batch.c_stride);
  const auto left = shape_of(a, transpose_a);
  const auto right = shape_of(b, transpose_b);
  if (left[1] != right[0] || c.rows != left[0] || c.columns != right[1]) {
    fail(op, "shapes do not agree: op(a) is {}, op({}) is {} and {} is {}", left, names.b, right,
         names.c, shape_of(c));
  }

  // CUDA loads a complex number whole, where C++ aligns it only as one of its parts.
  const bool on_cpu = stream.device().type() == DeviceType::kCpu;
  const int64_t alignment = on_cpu ? alignof(T) : sizeof(T);
  const auto a_span = detail::spanned(stream, op, "a", a_layout, a.elements, alignment);
  const auto b_span = detail::spanned(stream, op, names.b, b_layout, b.elements, alignment);
  const auto c_span = detail::spanned(stream, op, names.c, c_layout, c.elements, alignment);
  detail::check_distinct(op, names.c, c_layout);
  if (overlap(c_span.as_bytes(), a_span.as_bytes())) fail(op, "{} overlaps a", names.c);
  if (overlap(c_span.as_bytes(), b_span.as_bytes())) fail(op, "{} overlaps {}", names.c, names.b);
  if (c_span.size() == 0) return;

  // Libraries disagree here: an empty gemv skips beta, and some multiply NaN inputs by alpha = 0.
  if (left[1] == 0 || alpha == T{0}) {
    if (beta != T{1}) detail::scale_strided(stream, op, c_span, c_layout, beta);
    return;
  }

  const auto narrow = [](int64_t value) { return static_cast<int>(value); };
  const detail::Product product{
      .op = op,
      .dtype = dtype_of<T>(),
      .count = narrow(batch.count),
      .m = narrow(c.rows),
      .n = narrow(c.columns),
      .k = narrow(left[1]),
      .alpha = alpha,
      .beta = beta,
      .a = {a_span.data(), transpose_a, narrow(a.row_stride), batch.a_stride},
      .b = {b_span.data(), transpose_b, narrow(b.row_stride), batch.b_stride},
      .c = {c_span.data(), narrow(c.row_stride), batch.c_stride}};
  const Operation operation(stream, op,
                            std::array{access_of(a_span), access_of(b_span), access_of(c_span)});
  if (on_cpu) {
    detail::multiply_on_cpu(context, product);
  } else {
    detail::multiply_on_cuda(context, product);
  }
}

}  // namespace

template <Scalar T>
void gemv(const Context& context, Transpose transpose_a, T alpha, const Matrix<const T>& a,
          const Vector<const T>& x, T beta, const Vector<T>& y) {
  multiply({"gemv", "x", "y"}, context, transpose_a, Transpose::kNo, alpha, a, as_column("x", x),
           beta, as_column("y", y), {});
}

template <Scalar T>
void gemm(const Context& context, Transpose transpose_a, Transpose transpose_b, T alpha,
          const Matrix<const T>& a, const Matrix<const T>& b, T beta, const Matrix<T>& c) {
  multiply({"gemm", "b", "c"}, context, transpose_a, transpose_b, alpha, a, b, beta, c, {});
}

template <Scalar T>
void gemm_batched(const Context& context, Transpose transpose_a, Transpose transpose_b, T alpha,
                  const Matrix<const T>& a, const Matrix<const T>& b, T beta, const Matrix<T>& c,
                  const Batch& batch) {
  multiply({"gemm_batched", "b", "c"}, context, transpose_a, transpose_b, alpha, a, b, beta, c,
           batch);
}

#define SKERRY_INSTANTIATE(T)                                                                      \
  template void gemv(const Context&, Transpose, T, const Matrix<const T>&, const Vector<const T>&, \
                     T, const Vector<T>&);                                                         \
  template void gemm(const Context&, Transpose, Transpose, T, const Matrix<const T>&,              \
                     const Matrix<const T>&, T, const Matrix<T>&);                                 \
  template void gemm_batched(const Context&, Transpose, Transpose, T, const Matrix<const T>&,      \
                             const Matrix<const T>&, T, const Matrix<T>&, const Batch&)

SKERRY_INSTANTIATE(float);
SKERRY_INSTANTIATE(double);
SKERRY_INSTANTIATE(std::complex<float>);
SKERRY_INSTANTIATE(std::complex<double>);

}  // namespace skerry::blas
