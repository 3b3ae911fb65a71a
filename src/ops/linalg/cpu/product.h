// Matrix products on the library's own micro-kernel.
#pragma once

#include <algorithm>
#include <cstdint>

#include "skerry/runtime/context.h"

namespace skerry::dense {

/// The terms that are summed in registers, before they are added to the result.
inline constexpr int64_t kProductDepth = 256;

/// c[count, m, n] = a[count, m, k] b[count, k, n], with no size of 0. One of a factor's last two
/// strides is 1: for a complex a, the last.
template <class T>
struct MatrixProduct {
  struct Factor {
    const T* data;
    int64_t batch_stride;
    int64_t row_stride;
    int64_t column_stride;
  };

  /// The product that gives up to `rows` × `columns` of one item's result.
  MatrixProduct block(int64_t item, int64_t top, int64_t rows, int64_t left,
                      int64_t columns) const {
    MatrixProduct part = *this;
    part.count = 1;
    part.m = std::min(rows, m - top);
    part.n = std::min(columns, n - left);
    part.a.data += item * a.batch_stride + top * a.row_stride;
    part.b.data += item * b.batch_stride + left * b.column_stride;
    part.c += (item * m + top) * c_row_stride + left;
    return part;
  }

  int64_t count;
  int64_t m;
  int64_t n;
  int64_t k;
  Factor a;
  Factor b;
  T* c;
  int64_t c_row_stride;  ///< Also from one item's last row to the next one's first.

  /// The real form of a complex product: each element x + iy of b stands for [[x, y], [-y, x]].
  /// Its last two strides are then right for even indices.
  bool expands_b = false;
};

inline constexpr int64_t kTinySide = 4;

/// Too small to fill vectors, as rotations and poses are.
template <class T>
bool is_tiny(const MatrixProduct<T>& p) {
  return std::max(p.m, p.k) <= kTinySide && p.n < kTinySide;
}

/// Whether `queue_product` beats BLAS, which is better at a large matrix times a few vectors.
bool beats_blas(int64_t m, int64_t n, int64_t k);

/// Each element is summed in an order that `k` alone decides.
template <class T>
void queue_product(const Context& context, const MatrixProduct<T>& product);

}  // namespace skerry::dense
