// LU and its solves on one thread. They halve their matrices until plain loops take them, so nearly
// all of the work is in products.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/math.h"
#include "ops/iterator/cpu/loops.h"
#include "ops/linalg/cpu/small_lu.h"
#include "runtime/libraries/cpu/product.h"

namespace skerry::dense {

/// A part of a column-major matrix.
template <class T>
struct Columns {
  Columns from(int64_t row, int64_t column) const { return {data + column * stride + row, stride}; }
  operator Columns<const T>() const {
    return {data, stride};
  }  // NOLINT(google-explicit-constructor)

  T* data;
  int64_t stride;
};

/// Makes the swaps of the steps from `first` up to `last`.
template <class T>
void swap_rows(Columns<T> a, int64_t columns, const int32_t* pivots, int64_t first, int64_t last) {
  for (T* column = a.data; columns-- > 0; column += a.stride) {
    for (int64_t k = first; k < last; ++k) std::swap(column[k], column[pivots[k] - 1]);
  }
}

template <class T>
class BlockedLu {
 public:
  /// It has `kProductRoomBytes`.
  explicit BlockedLu(void* room) : room_(room) {}

  /// Returns the number of the first pivot that is zero, or else 0.
  int32_t factor(Columns<T> a, int64_t rows, int64_t columns, int32_t* pivots) const {
    if (columns <= kLeaf) {
      int32_t info = 0;
      in_vectors<factor_leaf, T>()(a, rows, columns, pivots, &info);
      return info;
    }
    const int64_t steps = std::min(rows, columns);
    const int64_t left = std::min(half_of(steps), steps);
    const int32_t first = factor(a, rows, left, pivots);
    update(a, rows, left, pivots, 0, a.from(0, left), columns - left);
    if (left == steps) return first;
    const int32_t second = factor(a.from(left, left), rows - left, columns - left, pivots + left);
    for (int64_t k = left; k < steps; ++k) pivots[k] += static_cast<int32_t>(left);
    swap_rows(a, left, pivots, left, steps);
    return first != 0 || second == 0 ? first : second + static_cast<int32_t>(left);
  }

  /// Applies the `depth` steps from `top` on, whose columns are `factored`, to later columns.
  void update(Columns<const T> factored, int64_t rows, int64_t depth, const int32_t* pivots,
              int64_t top, Columns<T> later, int64_t columns) const {
    swap_rows(later, columns, pivots, top, top + depth);
    solve<true>(factored.from(top, 0), depth, later.from(top, 0), columns);
    subtract(factored.from(top + depth, 0), later.from(top, 0), later.from(top + depth, 0),
             rows - top - depth, columns, depth);
  }

  /// With the lower triangle, whose diagonal is 1, or with the upper one.
  template <bool kIsLower>
  void solve(Columns<const T> lu, int64_t size, Columns<T> x, int64_t columns) const {
    if (size <= kLeaf) return in_vectors<solve_leaf<kIsLower>, T>()(lu, size, x, columns);
    const int64_t half = half_of(size);
    const auto [first, second] =
        kIsLower ? std::pair(int64_t{0}, half) : std::pair(half, int64_t{0});
    const int64_t known = kIsLower ? half : size - half;
    solve<kIsLower>(lu.from(first, first), known, x.from(first, 0), columns);
    subtract(lu.from(second, first), x.from(first, 0), x.from(second, 0), size - known, columns,
             known);
    solve<kIsLower>(lu.from(second, second), size - known, x.from(second, 0), columns);
  }

 private:
  static constexpr int64_t kLeaf = 8;

  static int64_t half_of(int64_t size) { return round_up(ceil_div(size, 2), kLeaf); }

  static void factor_leaf(Columns<T> a, int64_t rows, int64_t columns, int32_t* pivots,
                          int32_t* info) {
    *info = factor_by_columns(a.data, rows, columns, a.stride, pivots);
  }

  /// Row by row for several columns at once, since one column's steps each wait for the last.
  template <bool kIsLower>
  static void solve_leaf(Columns<const T> lu, int64_t size, Columns<T> x, int64_t columns) {
    for (; columns > 0; columns -= kLeaf, x = x.from(0, columns > 0 ? kLeaf : 0)) {
      const int64_t count = std::min(columns, kLeaf);
      T rows[kLeaf][kLeaf] = {};
      for (int64_t j = 0; j < count; ++j) {
        for (int64_t i = 0; i < size; ++i) rows[i][j] = *x.from(i, j).data;
      }
      for (int64_t step = 0; step < size; ++step) {
        const int64_t k = kIsLower ? step : size - 1 - step;
        const T* const column = lu.from(0, k).data;
        if (!kIsLower) divide_all(rows[k], kLeaf, column[k]);
        for (int64_t i = kIsLower ? k + 1 : 0; i < (kIsLower ? size : k); ++i)
          subtract_multiple(rows[k], column[i], kLeaf, rows[i]);
      }
      for (int64_t j = 0; j < count; ++j) {
        for (int64_t i = 0; i < size; ++i) *x.from(i, j).data = rows[i][j];
      }
    }
  }

  /// c -= a b, which by rows is the product of the transposes.
  void subtract(Columns<const T> a, Columns<const T> b, Columns<T> c, int64_t rows, int64_t columns,
                int64_t depth) const {
    if (rows == 0) return;
    multiply_here<T>({.count = 1,
                      .m = columns,
                      .n = rows,
                      .k = depth,
                      .a = {b.data, 0, b.stride, 1},
                      .b = {a.data, 0, a.stride, 1},
                      .c = c.data,
                      .c_row_stride = c.stride,
                      .subtracts = true},
                     room_);
  }

  void* room_;
};

}  // namespace skerry::dense
