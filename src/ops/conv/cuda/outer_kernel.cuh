// The GEMM of an outer product. A block sums one segment of pairs for one part of the result,
// gathering rows of both factors straight into shared memory.
#pragma once

#include <cstdint>

#include "ops/conv/cuda/jobs.h"
#include "ops/conv/cuda/pipeline.cuh"
#include "ops/cuda/search.cuh"

namespace skerry::conv {
namespace {

/// Neighbouring blocks share a segment, and so its rows.
struct OuterBlock {
  __device__ OuterBlock(const OuterJob& job, int height, int width) {
    const auto down = static_cast<unsigned>((job.m + height - 1) / height);
    const auto across = static_cast<unsigned>((job.n + width - 1) / width);
    segment = blockIdx.x / across / down;
    row = int64_t{blockIdx.x / across % down} * height;
    column = int64_t{blockIdx.x % across} * width;

    const Split& split = job.split;
    const int group =
        first_where(
            1, split.groups,
            [&](int later) { return split.start(later) >= (segment + 1 - later) * split.length; }) -
        1;
    const int64_t stretch = (segment - group) * split.length;
    begin = max(split.start(group), stretch);
    count = static_cast<int>(min(split.start(group + 1), stretch + split.length) - begin);
  }

  int64_t segment;
  int64_t row;
  int64_t column;
  int64_t begin;  // The first pair.
  int count;      // Not positive if no segment has this number.
};

/// A thread's share in gathering the rows of one factor. Their indices are read a stage early, so
/// that no copy waits for its address.
template <class T, class Tile, int kThreads>
class Gather {
  using Copy = TileCopy<T, Tile, kThreads>;

 public:
  __device__ __forceinline__ Gather(const MatrixView& matrix, const int32_t* list, int64_t column,
                                    int64_t columns)
      : matrix_{matrix.row<const T>(0) + column + Copy::column(), matrix.stride},
        list_(list),
        copies_(column + Copy::column() < columns) {}

  __device__ __forceinline__ void read_ahead(int64_t first_pair, int pairs_left) {
#pragma unroll
    for (int pass = 0; pass < Copy::kPasses; ++pass) {
      const int64_t pair = first_pair + Copy::row(pass);
      rows_[pass] = -1;
      if (copies_ && Copy::row(pass) < pairs_left) {
        rows_[pass] = list_ != nullptr ? list_[pair] : static_cast<int32_t>(pair);
      }
    }
  }

  __device__ __forceinline__ void start(T* tile) const {
#pragma unroll
    for (int pass = 0; pass < Copy::kPasses; ++pass) {
      Copy::start(tile, pass, matrix_.row<const T>(rows_[pass]), rows_[pass] >= 0);
    }
  }

 private:
  const MatrixView matrix_;
  const int32_t* const list_;
  const bool copies_;
  int32_t rows_[Copy::kPasses];
};

template <class Math>
class OuterLoader {
  using Shape = typename Math::Shape;
  using T = typename Shape::Element;

 public:
  __device__ __forceinline__ OuterLoader(const OuterJob& job, const OuterBlock& block)
      : a_(job.a, job.a_rows, block.row, job.m),
        b_(job.b, job.b_rows, block.column, job.n),
        pair_(block.begin),
        pairs_left_(block.count),
        warp_has_work_(block.row + Shape::warp_row() < job.m &&
                       block.column + Shape::warp_column() < job.n) {
    read_ahead();
  }

  __device__ bool has_more() const { return pairs_left_ > 0; }

  __device__ __forceinline__ bool load(T* a_tile, T* b_tile) {
    a_.start(a_tile);
    b_.start(b_tile);
    pair_ += Shape::kDepth;
    pairs_left_ -= Shape::kDepth;
    read_ahead();
    return warp_has_work_;
  }

 private:
  __device__ __forceinline__ void read_ahead() {
    a_.read_ahead(pair_, pairs_left_);
    b_.read_ahead(pair_, pairs_left_);
  }

  Gather<T, typename Math::ATile, Shape::kThreads> a_;
  Gather<T, typename Math::BTile, Shape::kThreads> b_;
  int64_t pair_;
  int pairs_left_;
  const bool warp_has_work_;
};

template <template <class> class Arithmetic, class Shape>
__global__ __launch_bounds__(Shape::kThreads, kResidentBlocks<Arithmetic<Shape>>) void outer_kernel(
    const __grid_constant__ OuterJob job) {
  using Sum = typename Shape::Sum;
  const OuterBlock block(job, Shape::kRows, Shape::kColumns);
  if (block.count <= 0) return;
  Arithmetic<Shape> math;
  OuterLoader<Arithmetic<Shape>> loader(job, block);
  run_pipeline(math, loader);

  __syncthreads();
  const int64_t column = block.column + pack_column<Shape>();
  for_each_pack(math, [&](int row, const Sum* sums) {
    if (block.row + row >= job.m || column >= job.n) return;
    Pack<Sum>::load(sums).store(job.partials.row<Sum>(block.segment * job.m + block.row + row) +
                                column);
  });
}

}  // namespace
}  // namespace skerry::conv
