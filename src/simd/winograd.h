// The kernels of Winograd's F(4×4, 3×3). A tile's 6×6 inputs are transformed, each of the 36 is
// multiplied by its own matrix, and the sums are transformed into 4×4 outputs.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "simd/gemm.h"

namespace skerry::simd {

inline constexpr int kTileSide = 4;
inline constexpr int kTileSpan = kTileSide + 2;
inline constexpr int kTileInputs = kTileSpan * kTileSpan;

/// Real tiles interpolate at 0, infinity, and plus and minus these. They round less than the usual
/// 1 and 2, which codes use.
inline constexpr float kNearPoint = 0.625F;
inline constexpr float kFarPoint = 1.5F;

/// The sums of codes come out 576 = 9 × 64 times too large, modulo 2^32. The 9 has an inverse, and
/// the 64 costs six bits.
inline constexpr int64_t kLargestTileSum = (int64_t{1} << 25) - 1;

inline constexpr int kTilesAtOnce = 6;  ///< The rows of a register tile.
inline constexpr int kWordsAtOnce = 4;  ///< Its steps between prefetches.

using TileSources = std::array<int32_t, kTileInputs>;                    ///< Rows, or -1 for zeros.
using TileTargets = std::array<int32_t, size_t{kTileSide} * kTileSide>;  ///< Rows, or -1 for none.

template <class T>
struct TileInput {
  Rows<const T> rows;
  const T* zeros;  ///< A row of them.
  int64_t depth;
};

/// Transformed inputs: 36 matrices with a row of whole lines for each tile. A word is a float32, or
/// two int16.
struct TileFactors {
  std::byte* at(int64_t matrix, int64_t tile) const {
    return data + matrix * matrix_bytes + tile * row_bytes;
  }

  std::byte* data;
  int64_t row_bytes;
  int64_t matrix_bytes;
};

/// Both `tiles` and `words` are rounded up to what a register tile takes at once.
struct TileProducts {
  TileFactors factors;
  int64_t tiles;
  int64_t words;
  const std::byte* b;  ///< [36, words, width]
  int64_t width;       ///< Whole lines.
  std::byte* sums;     ///< [tiles, 36, width]
};

using MultiplyTiles = void (*)(const TileProducts&);

/// The rows of the `next` tile are prefetched.
template <class T>
struct WinogradKernels {
  /// Returns whether the tile's inputs are finite.
  bool (*transform)(const TileInput<T>&, const TileSources&, const TileSources& next,
                    const TileFactors&, int64_t tile);
  MultiplyTiles multiply;
  void (*finish)(const float* sums, int64_t width, const TileTargets&, const TileTargets& next,
                 const Finish<T>&);
};

struct WinogradCodeKernels {
  void (*transform)(const TileInput<uint8_t>&, const TileSources&, const TileSources& next,
                    const TileFactors&, int64_t tile) = nullptr;
  MultiplyTiles multiply = nullptr;

  /// Writes the true sums of the tile's targets, one after another.
  void (*recover)(const int32_t* sums, int64_t width, const TileTargets&, int32_t* out) = nullptr;
};

/// Those of the current SIMD target, for float32 or bfloat16 features.
template <class T>
WinogradKernels<T> winograd_kernels();

/// They are null unless the target has a fast sum of two 16-bit products.
WinogradCodeKernels winograd_code_kernels(bool signed_codes);

}  // namespace skerry::simd
