// Brings a product into the form that one of the two kernels takes.
#include <algorithm>
#include <complex>
#include <utility>

#include "base/math.h"
#include "base/visit_dtype.h"
#include "runtime/libraries/blas.h"
#include "runtime/libraries/cpu/few_vectors.h"
#include "runtime/libraries/cpu/product.h"
#include "skerry/runtime/buffer.h"
#include "skerry/runtime/operation.h"
#include "skerry/runtime/parallel.h"

namespace skerry::detail {
namespace {

using blas::Transpose;

template <class T>
using Matrices = typename dense::MatrixProduct<T>::Factor;

template <class T>
Matrices<T> matrices_of(const Product::Input& input) {
  const auto* data = static_cast<const T*>(input.data);
  if (input.transpose == Transpose::kNo) return {data, input.batch_stride, input.row_stride, 1};
  return {data, input.batch_stride, 1, input.row_stride};
}

/// Queues `visit(item, row, column)` for every element.
template <class Visit>
void for_each_element(const Context& context, int64_t count, int64_t rows, int64_t columns,
                      Visit visit) {
  constexpr int64_t kElements = 1 << 15;
  enqueue(context.stream(), [=] {
    parallel_for(count * rows, ceil_div(kElements, columns), [&](int64_t begin, int64_t end) {
      const Visit own = visit;  // A copy, which its stores are known to leave alone.
      for (int64_t item = begin / rows, row = begin % rows; begin < end; ++begin) {
        for (int64_t column = 0; column < columns; ++column) own(item, row, column);
        if (++row == rows) std::tie(item, row) = std::pair(item + 1, 0);
      }
    });
  });
}

bool is_plain(const Product& p) { return p.alpha == 1.0 && p.beta == 0.0; }

/// Writes c from `sum_at(item, row, column)`, with alpha and beta.
template <class T, class Sums>
void finish(const Context& context, const Product& p, Sums sum_at) {
  const auto write = [sum_at, c = p.c, alpha = scalar_as<T>(p.alpha), beta = scalar_as<T>(p.beta)](
                         int64_t item, int64_t row, int64_t column) {
    T& to = static_cast<T*>(c.data)[item * c.batch_stride + row * c.row_stride + column];
    const T sum = alpha == T{1} ? sum_at(item, row, column) : alpha * sum_at(item, row, column);
    to = beta == T{0} ? sum : sum + beta * to;
  };
  for_each_element(context, p.count, p.m, p.n, write);
}

/// One factor, which is copied if it must be conjugated or needs other rows.
template <class T>
struct Operand {
  Operand(const Context& context, const Product::Input& input, int64_t count, int64_t rows,
          int64_t columns, bool needs_rows)
      : matrices(matrices_of<T>(input)) {
    if constexpr (!std::is_floating_point_v<T>) {
      const bool conjugates = input.transpose == Transpose::kConjugate;
      if (!conjugates && (!needs_rows || input.transpose == Transpose::kNo)) return;
      const int64_t distinct = input.batch_stride == 0 ? 1 : count;
      copy = Buffer<T>(context, distinct * rows * columns);
      const auto take = [=, from = matrices, to = copy.data()](int64_t item, int64_t i, int64_t j) {
        const T value = from.at(item, i, j);
        to[(item * rows + i) * columns + j] = conjugates ? std::conj(value) : value;
      };
      for_each_element(context, distinct, rows, columns, take);
      matrices = {copy.data(), distinct > 1 ? rows * columns : 0, columns, 1};
    }
  }

  Matrices<T> matrices;
  Buffer<T> copy;
};

template <class T>
void multiply_in_blocks(const Context& context, const Product& p) {
  const Operand<T> a(context, p.a, p.count, p.m, p.k, true);
  const Operand<T> b(context, p.b, p.count, p.k, p.n, false);
  const bool is_direct =
      is_plain(p) && (p.count == 1 || p.c.batch_stride == int64_t{p.m} * p.c.row_stride);
  Buffer<T> sums(context, is_direct ? 0 : int64_t{p.count} * p.m * p.n);
  T* const c = is_direct ? static_cast<T*>(p.c.data) : sums.data();
  dense::queue_product<T>(context, {p.count, p.m, p.n, p.k, a.matrices, b.matrices, c,
                                    is_direct ? p.c.row_stride : p.n});
  if (is_direct) return;
  finish<T>(context, p, [c, m = p.m, n = p.n](int64_t item, int64_t row, int64_t column) {
    return c[(item * m + row) * n + column];
  });
}

/// A product as a matrix times a few vectors, in real numbers. A complex vector becomes two. Along
/// the depth they give the two parts of a result. Across it they are the vector's own two parts,
/// and each meets both parts of the matrix.
template <class T>
class FewVectors {
  using Real = decltype(std::real(T{}));
  static constexpr int64_t kParts = std::is_same_v<T, Real> ? 1 : 2;

 public:
  FewVectors(const Product& p, const Matrices<T>& a, const Matrices<T>& b)
      : items_(p.count),
        is_left_(p.m >= p.n),
        matrix_(is_left_ ? a : b.transposed()),
        vectors_(is_left_ ? b.transposed() : a),
        depth_(p.k) {
    const bool is_along = matrix_.column_stride == 1;
    shape_ = {.matrix = reinterpret_cast<const Real*>(matrix_.data),
              .stride = kParts * (is_along ? matrix_.row_stride : matrix_.column_stride),
              .is_along_depth = is_along,
              .size = std::max(p.m, p.n) * (is_along ? 1 : kParts),
              .depth = p.k * (is_along ? kParts : 1),
              .vectors = reinterpret_cast<const Real*>(vectors_.data),
              .vector_stride = vectors_.row_stride,
              .count = kParts * std::min(p.m, p.n),
              .out = nullptr};
  }

  void queue(const Context& context, const Product& p) {
    const bool packs = kParts > 1 || vectors_.column_stride != 1;
    Buffer<Real> packed(context, packs ? items_ * shape_.count * shape_.depth : 0);
    const bool is_direct = shape_.count == 1 && is_plain(p) && (p.m == 1 || p.c.row_stride == 1) &&
                           (items_ == 1 || p.c.batch_stride == shape_.size);
    Buffer<Real> sums(context, is_direct ? 0 : items_ * shape_.count * shape_.size);
    shape_.out = is_direct ? static_cast<Real*>(p.c.data) : sums.data();
    if (packs) pack(context, packed.data());
    multiply(context, packs ? shape_.count * shape_.depth : vectors_.batch_stride);
    if (is_direct) return;
    finish<T>(context, p, [*this](int64_t item, int64_t row, int64_t column) {
      return is_left_ ? sum_at(item, column, row) : sum_at(item, row, column);
    });
  }

 private:
  void pack(const Context& context, Real* packed) {
    shape_.vectors = packed;
    shape_.vector_stride = shape_.depth;
    const auto put = [packed, from = vectors_, s = shape_](int64_t item, int64_t v, int64_t k) {
      const T value = from.at(item, v, k);
      Real* const first = packed + (item * s.count + kParts * v) * s.depth;
      if (kParts > 1 && s.is_along_depth) {
        first[2 * k] = first[s.depth + 2 * k + 1] = std::real(value);
        first[2 * k + 1] = -(first[s.depth + 2 * k] = std::imag(value));
      } else {
        first[k] = std::real(value);
        if (kParts > 1) first[s.depth + k] = std::imag(value);
      }
    };
    for_each_element(context, items_, shape_.count / kParts, depth_, put);
  }

  void multiply(const Context& context, int64_t between_items) const {
    constexpr int64_t kWork = 1 << 16;  // The multiply-adds that pay for waking a thread.
    const int64_t each = shape_.depth * shape_.count;
    const int64_t share = std::max(ceil_div(shape_.size, get_num_threads()), kWork / each);
    const int64_t span = shape_.is_along_depth ? round_up(ceil_div(kWork, each), 4)
                                               : std::min(round_up(share, 64), dense::kMostResults);
    const int64_t spans = ceil_div(shape_.size, span);
    const int64_t grain = std::max<int64_t>(1, kWork / (each * std::min(span, shape_.size)));
    enqueue(context.stream(), [=, *this] {
      parallel_for(items_ * spans, grain, [&](int64_t task, int64_t end) {
        for (; task < end; ++task) {
          dense::VectorProducts<Real> own = shape_;
          own.matrix += task / spans * kParts * matrix_.batch_stride;
          own.vectors += task / spans * between_items;
          own.out += task / spans * own.count * own.size;
          const int64_t first = task % spans * span;
          dense::multiply_vectors(own, first, std::min(first + span, own.size));
        }
      });
    });
  }

  T sum_at(int64_t item, int64_t vector, int64_t i) const {
    const Real* const first = shape_.out + (item * shape_.count + kParts * vector) * shape_.size;
    if constexpr (kParts == 1) {
      return first[i];
    } else {
      const Real* const second = first + shape_.size;
      if (shape_.is_along_depth) return {first[i], second[i]};
      return {first[2 * i] - second[2 * i + 1], first[2 * i + 1] + second[2 * i]};
    }
  }

  int64_t items_;
  bool is_left_;  // Whether the matrix is a, and the vectors are the columns of b.
  Matrices<T> matrix_;
  Matrices<T> vectors_;
  int64_t depth_;
  dense::VectorProducts<Real> shape_{};  // Of the first item.
};

bool has_few_vectors(int64_t m, int64_t n, int64_t k) {
  constexpr int64_t kFew = 8;
  constexpr int64_t kShort = 32;
  return std::min(m, n) < kFew && (std::max(n, k) > kShort || (n == 1 && m > kShort));
}

}  // namespace

void multiply_on_cpu(const Context& context, const Product& p) {
  visit_dtype<float, double, std::complex<float>, std::complex<double>>(p.dtype, [&]<class T>() {
    if (!has_few_vectors(p.m, p.n, p.k)) return multiply_in_blocks<T>(context, p);
    const Operand<T> a(context, p.a, p.count, p.m, p.k, false);
    const Operand<T> b(context, p.b, p.count, p.k, p.n, false);
    FewVectors<T>(p, a.matrices, b.matrices).queue(context, p);
  });
}

}  // namespace skerry::detail
