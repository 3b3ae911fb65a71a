// Matrices as the CPU's kernels read them.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/math.h"
#include "base/real.h"
#include "ops/conv/packed.h"
#include "simd/gemm.h"

namespace skerry::conv {

/// [strip][offset][row][the strip's width], in words of the sums' type. A word has `terms` steps of
/// depth, and the widths are padded with zeros to whole lines.
struct Strips {
  static Strips of(const Packed& packed) {
    return {packed.offsets,   packed.depth(),
            packed.columns(), simd::kLineBytes / itemsize(sum_dtype(packed.dtype)),
            packed.strip,     packed.terms,
            packed.code_shift};
  }

  int64_t count() const { return ceil_div(columns, strip); }
  int64_t padded_columns() const { return round_up(columns, line); }
  int64_t rows() const { return ceil_div(depth, terms) + (code_shift != 0 ? 1 : 0); }
  int64_t size() const { return padded_columns() * offsets * rows(); }

  /// These two take any column of a strip.
  int64_t width_at(int64_t column) const {
    return std::min(strip, padded_columns() - column / strip * strip);
  }
  int64_t start_of(int64_t column, int64_t offset = 0) const {
    return column / strip * strip * offsets * rows() + offset * rows() * width_at(column) +
           column % strip;
  }

  int64_t offsets;
  int64_t depth;
  int64_t columns;
  int64_t line;
  int64_t strip;
  int terms;

  /// What a kernel adds to each code, to suit its instruction. If it is not 0, each matrix starts
  /// with a row that takes the effect away again.
  int code_shift = 0;
};

template <class T>
struct Matrices {
  T* data;
  int64_t offset_stride;
  int64_t depth_stride;
  int64_t column_stride;
};

/// Returns whether every element is finite, or false unless `checks_finite`.
template <class T>
bool pack_strips(const Matrices<const T>& from, const Strips& strips, SumType<T>* to,
                 bool checks_finite);

/// How many steps of depth the current SIMD target's kernel takes in a word.
template <class T>
int terms_for(int64_t depth) {
  return simd::gemm_kernels<T>().multiply_rows_in_twos != nullptr && depth % 2 == 0 ? 2 : 1;
}

/// A second strip of half the width or less is not worth its gathers.
inline int64_t lines_in_strip(int64_t wanted, int64_t lines) {
  return lines <= std::min<int64_t>(wanted * 3 / 2, simd::kMostSkippingLines)
             ? std::max<int64_t>(lines, 1)
             : wanted;
}

}  // namespace skerry::conv
