// LU with partial pivoting by plain loops, for small matrices and where there is no OpenBLAS.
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

/// Returns the number of the first pivot that is zero, or else 0. `Extent` may be `Fixed`.
template <class T, class Extent>
int32_t factor_by_columns(T* a, Extent rows, Extent columns, int32_t* pivots) {
  const auto size = [](T x) { return std::abs(std::real(x)) + std::abs(std::imag(x)); };
  int32_t info = 0;
  for (int64_t k = 0; k < std::min<int64_t>(rows, columns); ++k) {
    T* column = a + k * rows;
    // Without branches, since the processor could only guess them.
    int64_t best = k;
    auto largest = size(column[k]);
    for (int64_t i = k + 1; i < rows; ++i) {
      best += (i - best) * static_cast<int64_t>(size(column[i]) > largest);
      largest = std::max(largest, size(column[i]));
    }
    pivots[k] = static_cast<int32_t>(best + 1);
    const T pivot = column[best];
    if (pivot == T{0}) {
      if (info == 0) info = static_cast<int32_t>(k + 1);
      continue;
    }
    for (int64_t j = 0; j < columns; ++j) std::swap(a[j * rows + k], a[j * rows + best]);
    for (int64_t i = k + 1; i < rows; ++i) column[i] /= pivot;
    for (int64_t j = k + 1; j < columns; ++j) {
      subtract_multiple(column + k + 1, a[j * rows + k], rows - k - 1, a + j * rows + k + 1);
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
    return factor_by_columns(a, Fixed<kSide>(), Fixed<kSide>(), pivots);
  } else {
    return factor_by_columns(a, rows, columns, pivots);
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
