// The GEMM micro-kernel, in the two shapes that sparse ops need. Both work on a strip of
// the output's columns, and keep their sums in scratch memory that stays in cache.
#pragma once

#include <cstdint>
#include <type_traits>

#include "base/real.h"

namespace skerry::simd {

inline constexpr int64_t kLineBytes = 64;

/// Four AVX-512 vectors: with six rows, that fills the registers.
inline constexpr int64_t kStripBytes = 256;

template <class T>
inline constexpr int64_t kLine = kLineBytes / sizeof(SumType<T>);
template <class T>
inline constexpr int64_t kStrip = kStripBytes / sizeof(SumType<T>);

/// Rows that are any distance apart, and which of them to take.
template <class T>
struct Rows {
  T* at(int64_t i) const { return data + (list != nullptr ? list[i] : i) * stride; }

  T* data = nullptr;
  int64_t stride = 0;
  const int32_t* list = nullptr;  ///< Null for 0, 1, 2 and so on.
};

/// out = relu(sum × scale + shift + beta × residual), for `columns` columns of `rows` rows.
template <class T>
struct Finish {
  int64_t rows;
  int64_t columns;
  const SumType<T>* scale;  ///< These two are padded to whole lines.
  const SumType<T>* shift;
  Rows<const T> residual;  ///< Its data may be null.
  SumType<T> beta;
  bool relu;
  Rows<T> out;
};

inline constexpr int kLeastSkippingLines = 4;
inline constexpr int kMostSkippingLines = 8;

/// Whether `multiply_rows` can leave out the zeros of `a`. After a ReLU they are half of it or
/// more.
template <class T>
constexpr bool can_skip_zeros(int64_t depth, int64_t columns) {
  return std::is_same_v<T, float> && depth > kLine<T> && depth % kLine<T> == 0 &&
         columns > (kLeastSkippingLines - 1) * kLine<T>;
}

/// For each group g, and each pair p from starts[g] on: sums[slots[p]] += a[p] × b[g].
template <class T>
struct RowTile {
  Rows<const T> a;  ///< It has a list.
  int64_t list_size;
  int64_t depth;
  const uint16_t* slots;
  const int64_t* starts;
  int64_t groups;
  const SumType<T>* b;  ///< [groups, depth, width], aligned.
  int64_t b_stride;     ///< From row to row. Zeros are skipped only if it is `width`.
  int64_t width;        ///< The columns, padded with zeros to whole lines.
  SumType<T>* sums;     ///< Scratch for [finish.rows, width], aligned. All 0, before and after.
  bool may_skip_zeros;  ///< Only if `can_skip_zeros`, and `b` is finite: 0 times the rest is NaN.
  Finish<T> finish;
};

/// sums = Σ a[r]ᵀ b[r] over `count` rows, for at most a strip of the columns of each.
template <class T>
struct OuterTile {
  Rows<const T> a;
  int64_t a_columns;
  Rows<const T> b;
  int64_t b_columns;
  int64_t count;
  SumType<T>* sums;  ///< [a_columns, b_columns]
};

/// The bits of a result depend on the SIMD target and on the order of the pairs, and on nothing
/// else.
template <class T>
struct GemmKernels {
  void (*multiply_rows)(const RowTile<T>&);

  /// Null unless the processor has a fast bfloat16 dot product, which takes subnormals for zero.
  /// The depth is even, and `b` is [groups, depth / 2, width] with two bfloat16 in each float.
  void (*multiply_rows_in_twos)(const RowTile<T>&);

  void (*sum_outer_products)(const OuterTile<T>&);
};

/// Those of the current SIMD target.
template <class T>
GemmKernels<T> gemm_kernels();

}  // namespace skerry::simd
