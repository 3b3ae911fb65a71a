// The micro-kernel for 8-bit codes times int8 weights. Its sums are exact, and its epilogue rounds
// after each operation, so every target gives the same bits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/codes.h"
#include "simd/gemm.h"
#include "skerry/base/dtype.h"
#include "skerry/base/function.h"

namespace skerry::simd {

/// Of float32, or of int8 or uint8 codes.
struct AnyRows {
  Rows<std::byte> rows = {};
  DType dtype = DType::kFloat32;
};

/// The sums of a `RowTile`, and then
/// out = relu(sum × scale + shift + residual × residual_scale) × out_factor, as a code or a float.
struct IntegerTile {
  Rows<std::byte> a = {};  ///< Codes, or what `prepare` made of them.
  int64_t list_size = 0;
  int64_t depth = 0;  ///< Whole words.
  const uint16_t* slots = nullptr;
  const int64_t* starts = nullptr;
  int64_t groups = 0;
  const int32_t* b = nullptr;  ///< One strip, as `conv::Strips` describes it.
  int64_t width;
  int32_t* sums = nullptr;

  int64_t rows = 0;
  int64_t columns;
  const float* scale;  ///< These four are padded to whole lines.
  const float* shift;
  const float* residual_scale;
  const float* out_factor;
  AnyRows residual;  ///< Its data may be null.
  bool relu;
  AnyRows out;

  /// For each row, whether it has `extras`: `width` terms for its sums, then as many for its
  /// residual's codes.
  const bool* has_extras = nullptr;
  const float* extras = nullptr;

  /// Takes the row, the first column and the values of a run in which some may not fit a code.
  FunctionRef<void(int64_t, int64_t, std::span<const float>)> overflows;
};

struct IntegerKernel {
  void (*multiply)(const IntegerTile&);  ///< Makes the sums.
  void (*finish)(const IntegerTile&);    ///< Writes the rows, and leaves the sums at 0.

  /// Turns codes into the instruction's factors. It is null if they are the same.
  void (*prepare)(const std::byte* codes, int64_t count, std::byte* factors);

  /// Adds to `width` sums each excess times its row of the matrix at `b`, one after another.
  void (*add_excess)(std::span<const Excess> row, const int32_t* b, int64_t width, float* sums);

  int terms;       ///< In a 32-bit word: two int16 factors, or four bytes.
  int code_shift;  ///< What `prepare` adds to a code.
};

/// Weights have small pairs if those at depths 2i and 2i + 1 never add up to more than this, in
/// magnitude. Their products with any two codes then fit 16 bits.
inline constexpr int kLargestPair = 128;

/// The fastest that the processor has for the current SIMD target.
IntegerKernel integer_kernel(bool signed_codes, bool has_small_pairs);

/// For tests: `integer_kernel` calls `choose` instead, unless it is null.
void force_integer_kernel(IntegerKernel (*choose)(bool signed_codes));

}  // namespace skerry::simd
