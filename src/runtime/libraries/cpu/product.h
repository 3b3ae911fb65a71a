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
    T at(int64_t item, int64_t row, int64_t column) const {
      return data[item * batch_stride + row * row_stride + column * column_stride];
    }

    Factor transposed() const { return {data, batch_stride, column_stride, row_stride}; }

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

  bool subtracts = false;  ///< From what c holds.
};

inline constexpr int64_t kTinySide = 4;

/// Too small to fill vectors, as rotations and poses are.
template <class T>
bool is_tiny(const MatrixProduct<T>& p) {
  return std::max(p.m, p.k) <= kTinySide && p.n < kTinySide && !p.subtracts;
}

/// Each element is summed in an order that `k` alone decides.
template <class T>
void queue_product(const Context& context, const MatrixProduct<T>& product);

inline constexpr int64_t kProductRoomBytes = 1024 * kProductDepth;

/// One item that `subtracts`, in the calling thread. `room` is that much aligned scratch.
template <class T>
void multiply_here(const MatrixProduct<T>& product, void* room);

}  // namespace skerry::dense
