// Matrices in shared memory, and how a block fills them.
#pragma once

#include "ops/cuda/elements.cuh"

namespace skerry {

/// Whether this is device code for sm_75. It must not affect anything that the host sees.
#if (defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800) || defined(SKERRY_EMULATED_SM75)
inline constexpr bool kIsBeforeSm80 = true;
#else
inline constexpr bool kIsBeforeSm80 = false;
#endif

/// A matrix in shared memory. Swizzling permutes the chunks of each row, with a period of 8 rows,
/// so that a read hits no bank twice. ldmatrix reads one chunk of each of 8 rows; in a wide tile,
/// TF32 reads two chunks of each of 4.
template <class T, int kHeight, int kRowWidth, bool kSwizzled>
struct SharedTile {
  static constexpr int kWidth = kRowWidth;
  static constexpr int kSize = kHeight * kWidth;
  static constexpr int kChunksPerRow = kWidth / kPerChunk<T>;
  static_assert(kChunksPerRow == 4 || kChunksPerRow % 8 == 0);

  __device__ static int index(int row, int column) {
    if constexpr (kSwizzled) {
      const int flip = kChunksPerRow == 4 ? row >> 1 & 3 : sizeof(T) == 2 ? row & 7 : (row & 3) * 2;
      column ^= flip * kPerChunk<T>;
    }
    return row * kWidth + column;
  }
};

/// A thread's share in filling a `SharedTile`: one chunk in each of `kPasses` rows.
template <class T, class Tile, int kThreads>
struct TileCopy {
  static constexpr int kRowsPerPass = kThreads / Tile::kChunksPerRow;
  static constexpr int kPasses = Tile::kSize / kPerChunk<T> / kThreads;
  static_assert(kPasses * kRowsPerPass * Tile::kWidth == Tile::kSize);

  __device__ static int row(int pass) {
    return static_cast<int>(threadIdx.x / Tile::kChunksPerRow) + pass * kRowsPerPass;
  }

  __device__ static int column() {
    return static_cast<int>(threadIdx.x % Tile::kChunksPerRow) * kPerChunk<T>;
  }

  /// Writes zeros unless `valid`.
  __device__ static void start(T* tile, int pass, const T* from, bool valid) {
    const int index = kRowsPerPass % 8 == 0
                          ? Tile::index(row(0), column()) + pass * kRowsPerPass * Tile::kWidth
                          : Tile::index(row(pass), column());
    cuda::async_copy_16(tile + index, from, valid);
  }
};

}  // namespace skerry
