// LU with partial pivoting by plain loops, for small matrices and where there is no OpenBLAS.
// Matrices, pivots and results are LAPACK's.
#pragma once

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstdint>
#include <utility>

namespace skerry::dense {

template <class T>
void subtract_multiple(const T* __restrict from, T factor, int64_t count, T* __restrict to) {
  for (int64_t i = 0; i < count; ++i) to[i] -= from[i] * factor;
}

/// Returns the number of the first pivot that is zero, or else 0.
template <class T>
int32_t factor_in_place(T* a, int64_t rows, int64_t columns, int32_t* pivots) {
  const auto size = [](T x) { return std::abs(std::real(x)) + std::abs(std::imag(x)); };
  int32_t info = 0;
  for (int64_t k = 0; k < std::min(rows, columns); ++k) {
    T* column = a + k * rows;
    const int64_t best = std::ranges::max_element(column + k, column + rows, {}, size) - column;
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
