// What the host hands to the two GEMM kernels. It is plain data, so that the files that compile
// those kernels include none of the runtime.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "ops/conv/cuda/tile_view.h"
#include "skerry/base/api.h"

namespace skerry::conv {

/// Dense rows, `stride` elements apart. Those of a factor are whole, aligned chunks.
struct MatrixView {
  template <class T>
  SKERRY_HOST_DEVICE T* row(int64_t index) const {
    return static_cast<T*>(const_cast<void*>(data)) + index * stride;
  }

  const void* data = nullptr;
  int64_t stride = 0;
};

/// A `RowProduct`.
struct RowJob {
  TileView tiles;
  MatrixView a;
  MatrixView b;           ///< [depth, columns] at offset 0.
  int64_t offset_stride;  ///< From one offset's `b` to the next.
  int64_t depth;
  int64_t columns;
  const void* affine;
  double alpha;
  MatrixView residual;
  double beta;
  bool relu;
  MatrixView out;
  bool out_is_chunked;  ///< And so is the residual.
};

/// Groups of pairs, cut into segments wherever a group ends or an index is a multiple of `length`.
/// The segment of group g in the w-th stretch of that length has the number g + w.
struct Split {
  SKERRY_HOST_DEVICE int64_t start(int group) const {
    return starts != nullptr ? starts[group] : group * pairs;
  }

  const int64_t* starts;  ///< Null for one group.
  int groups;
  int64_t pairs;
  int64_t length;
};

/// The segments of an `OuterProduct`.
struct OuterJob {
  Split split;
  MatrixView a;
  const int32_t* a_rows;  ///< By pair; null for 0, 1, 2 and so on.
  MatrixView b;
  const int32_t* b_rows;
  int64_t m;
  int64_t n;
  MatrixView partials;  ///< [segments × m, n] sums, in whole chunks.
};

/// One instance of a kernel.
template <class Job>
struct Tiling {
  std::string_view name;
  int rows;
  int columns;
  int threads;
  int shared_bytes;
  void (*kernel)(Job);
};

inline constexpr int kMostTilings = 4;

/// The kernels for one dtype and kind of arithmetic, from the smallest tile to the largest. All of
/// a list add each element's terms in the same order.
struct Path {
  std::span<const Tiling<RowJob>> row_tilings;
  std::span<const Tiling<OuterJob>> outer_tilings;
};

Path float16_path();
Path bfloat16_path();
Path tf32_path();
Path float32_path();
Path float64_path();

}  // namespace skerry::conv
