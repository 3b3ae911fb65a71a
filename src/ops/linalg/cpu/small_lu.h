// LU with partial pivoting by plain loops, for small or narrow matrices.
// Matrices, pivots and results are LAPACK's.
#pragma once

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "ops/iterator/elements.h"

namespace skerry::dense {

template <class T>
void subtract_multiple(const T* __restrict from, T factor, int64_t count, T* __restrict to) {
  for (int64_t i = 0; i < count; ++i) to[i] -= from[i] * factor;
}

template <class T>
auto pivot_size(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::abs(x);
  } else {
    return std::abs(x.real()) + std::abs(x.imag());
  }
}

/// A complex quotient is slow, so a divisor whose inverse is an ordinary number is inverted once.
template <class T>
void divide_all(T* values, int64_t count, T divisor) {
  if (!std::is_floating_point_v<T> && pivot_size(divisor) > 1e-30 && pivot_size(divisor) < 1e30) {
    const T inverse = T{1} / divisor;
    for (int64_t i = 0; i < count; ++i) values[i] *= inverse;
  } else {
    for (int64_t i = 0; i < count; ++i) values[i] /= divisor;
  }
}

/// The first of the largest. Without branches, since the processor could only guess them.
template <class T>
int64_t find_pivot(const T* column, int64_t first, int64_t end) {
  constexpr int64_t kLanes = 16;
  int64_t best = first;
  auto largest = pivot_size(column[first]);
  if (end - first > 2 * kLanes) {  // Whole runs are searched only if they hold something larger.
    for (; first + kLanes <= end; first += kLanes) {
      int is_larger = 0;
      for (int64_t i = 0; i < kLanes; ++i) is_larger |= pivot_size(column[first + i]) > largest;
      for (int64_t i = first; i < first + kLanes && is_larger != 0; ++i) {
        best += (i - best) * static_cast<int64_t>(pivot_size(column[i]) > largest);
        largest = std::max(largest, pivot_size(column[i]));
      }
    }
  }
  for (int64_t i = first; i < end; ++i) {
    best += (i - best) * static_cast<int64_t>(pivot_size(column[i]) > largest);
    largest = std::max(largest, pivot_size(column[i]));
  }
  return best;
}

/// Returns the number of the first pivot that is zero, or else 0. `Extent` may be `Fixed`.
template <class T, class Extent>
int32_t factor_by_columns(T* a, Extent rows, Extent columns, Extent stride, int32_t* pivots) {
  int32_t info = 0;
  for (int64_t k = 0; k < std::min<int64_t>(rows, columns); ++k) {
    T* column = a + k * stride;
    const int64_t best = find_pivot(column, k, rows);
    pivots[k] = static_cast<int32_t>(best + 1);
    const T pivot = column[best];
    if (pivot == T{0}) {
      if (info == 0) info = static_cast<int32_t>(k + 1);
      continue;
    }
    for (int64_t j = 0; j < columns; ++j) std::swap(a[j * stride + k], a[j * stride + best]);
    divide_all(column + k + 1, rows - k - 1, pivot);
    for (int64_t j = k + 1; j < columns; ++j) {
      subtract_multiple(column + k + 1, a[j * stride + k], rows - k - 1, a + j * stride + k + 1);
    }
  }
  return info;
}

/// The smallest square matrices get loops of their own, which the compiler unrolls.
template <class T, int64_t kSide = 4>
int32_t factor_in_place(T* a, int64_t rows, int64_t columns, int32_t* pivots) {
  if constexpr (std::is_floating_point_v<T> && kSide > 1) {
    if (rows != kSide || columns != kSide)
      return factor_in_place<T, kSide - 1>(a, rows, columns, pivots);
    return factor_by_columns(a, Fixed<kSide>(), Fixed<kSide>(), Fixed<kSide>(), pivots);
  } else {
    return factor_by_columns(a, rows, columns, rows, pivots);
  }
}

/// For one right-hand side.
template <class T>
void solve_in_place(const T* lu, int64_t n, const int32_t* pivots, T* x) {
  for (int64_t k = 0; k < n; ++k) std::swap(x[k], x[pivots[k] - 1]);
  for (int64_t k = 0; k < n; ++k) subtract_multiple(lu + k * n + k + 1, x[k], n - k - 1, x + k + 1);
  for (int64_t k = n - 1; k >= 0; --k) {
    x[k] /= lu[k * n + k];
    subtract_multiple(lu + k * n, x[k], k, x);
  }
}

}  // namespace skerry::dense
