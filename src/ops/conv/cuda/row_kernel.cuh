// The implicit GEMM of a row product. A block walks the steps of one tile, or of one of its bands,
// gathering rows of `a` straight into shared memory, and writes its part of the output once.
#pragma once

#include <cstdint>

#include "ops/conv/cuda/jobs.h"
#include "ops/conv/cuda/pipeline.cuh"

namespace skerry::conv {
namespace {

/// The part of the output that this block sums. Neighbouring blocks share a tile, and so its rows.
template <class Shape>
struct RowBlock {
  static_assert(Shape::kBands == 1 || Shape::kBands == kBandsPerTile);

  __device__ explicit RowBlock(const RowJob& job) {
    constexpr unsigned kParts = kBandsPerTile / Shape::kBands;
    const auto across =
        static_cast<unsigned>((job.columns + Shape::kColumns - 1) / Shape::kColumns);
    tile = static_cast<int>(blockIdx.x / across / kParts);
    first_band = static_cast<int>(blockIdx.x / across % kParts);
    column = int64_t{blockIdx.x % across} * Shape::kColumns;
  }

  __device__ int slot(int row) const { return first_band * kSlotsPerBand + row; }

  int tile;
  int first_band;
  int64_t column;
};

template <class Math>
class RowLoader {
  using Shape = typename Math::Shape;
  using T = typename Shape::Element;
  using CopyA = TileCopy<T, typename Math::ATile, Shape::kThreads>;
  using CopyB = TileCopy<T, typename Math::BTile, Shape::kThreads>;

 public:
  __device__ __forceinline__ RowLoader(const RowJob& job, const RowBlock<Shape>& block)
      : job_(job),
        block_(block),
        step_(job.tiles.first_step(block.tile)),
        end_(job.depth > 0 ? job.tiles.first_step(block.tile + 1) : step_),
        b_(job.b.row<const T>(CopyB::row(0)) + block.column + CopyB::column()),
        copies_b_(block.column + CopyB::column() < job.columns),
        warp_has_columns_(block.column + Shape::warp_column() < job.columns) {
    read_ahead(step_);
    step_ = next_step_;
  }

  __device__ bool has_more() const { return step_ < end_; }

  __device__ __forceinline__ bool load(T* a_tile, T* b_tile) {
    if (k_ == 0) {
      current_ = next_;
      read_ahead(step_ + 1);
    }
    const int terms = static_cast<int>(min(job_.depth - k_, int64_t{Shape::kDepth}));
#pragma unroll
    for (int pass = 0; pass < CopyA::kPasses; ++pass) {
      const int32_t source = current_.sources[pass];
      CopyA::start(a_tile, pass, job_.a.row<const T>(source) + k_ + CopyA::column(),
                   source >= 0 && CopyA::column() < terms);
    }
    const T* b = b_ + current_.step.offset() * job_.offset_stride + k_ * job_.b.stride;
#pragma unroll
    for (int pass = 0; pass < CopyB::kPasses; ++pass) {
      CopyB::start(b_tile, pass, b + pass * CopyB::kRowsPerPass * job_.b.stride,
                   copies_b_ && CopyB::row(pass) < terms);
    }
    k_ += Shape::kDepth;
    if (k_ >= job_.depth) {
      k_ = 0;
      step_ = kIsOneBand ? next_step_ : step_ + 1;
    }
    return warp_has_columns_ && current_.step.has_band(block_.first_band + Shape::band());
  }

 private:
  static constexpr bool kIsOneBand = Shape::kBands == 1;

  struct Indices {
    Step step;
    int32_t sources[CopyA::kPasses];
  };

  /// Indices are read a step early, so that no copy waits for its address.
  __device__ __forceinline__ void read_ahead(int step) {
    while (kIsOneBand && step < end_ && !job_.tiles.step_at(step).has_band(block_.first_band)) {
      ++step;
    }
    next_step_ = step;
    if (step >= end_) return;
    next_.step = job_.tiles.step_at(step);
#pragma unroll
    for (int pass = 0; pass < CopyA::kPasses; ++pass) {
      next_.sources[pass] = job_.tiles.source(step, block_.slot(CopyA::row(pass)));
    }
  }

  const RowJob& job_;
  const RowBlock<Shape>& block_;
  int step_;
  int next_step_ = 0;
  const int end_;
  const T* const b_;
  const bool copies_b_;
  const bool warp_has_columns_;
  int64_t k_ = 0;
  Indices current_ = {};
  Indices next_ = {};
};

/// An absent neighbour is a row of zeros, which an infinite or NaN weight turns into a NaN that the
/// row should not have. So a block that finds both sums its NaNs again, over the true pairs alone.
template <class Shape>
struct NanRepair {
  using T = typename Shape::Element;
  using Sum = typename Shape::Sum;

  __device__ const T* weights(int step, int64_t column) const {
    return job.b.row<const T>(0) + job.tiles.step_at(step).offset() * job.offset_stride + column;
  }

  /// The block's threads share the search among them.
  __device__ __forceinline__ bool finds_bad_weight() const {
    const int64_t column = block.column + threadIdx.x % Shape::kColumns;
    if (column >= job.columns) return false;
    bool found = false;
#pragma unroll 1
    for (int step = job.tiles.first_step(block.tile); step < job.tiles.first_step(block.tile + 1);
         ++step) {
      const T* b = weights(step, column);
#pragma unroll 1
      for (int64_t k = threadIdx.x / Shape::kColumns; k < job.depth;
           k += Shape::kThreads / Shape::kColumns) {
        found |= !isfinite(widen(b[k * job.b.stride]));
      }
    }
    return found;
  }

  __device__ __forceinline__ Sum sum_again(int slot, int64_t column) const {
    Sum sum = 0;
#pragma unroll 1
    for (int step = job.tiles.first_step(block.tile); step < job.tiles.first_step(block.tile + 1);
         ++step) {
      const int32_t source = job.tiles.source(step, slot);
      if (source < 0) continue;
      const T* a = job.a.row<const T>(source);
      const T* b = weights(step, column);
#pragma unroll 1
      for (int64_t k = 0; k < job.depth && !isnan(sum); ++k) {
        sum = fma(widen(a[k]), widen(b[k * job.b.stride]), sum);
      }
    }
    return sum;
  }

  const RowJob& job;
  const RowBlock<Shape>& block;
};

/// The `Epilogue` for one pack of columns. Its `fma`s are spelt out, so that the compiler cannot
/// round differently in different tilings.
template <class T>
class RowWriter {
  using Sum = Wide<T>;
  static constexpr int kPack = kPerPack<T>;

 public:
  __device__ __forceinline__ RowWriter(const RowJob& job, int64_t column)
      : job_(job),
        column_(column),
        count_(static_cast<int>(min(job.columns - column, int64_t{kPack}))) {
    const auto* affine = static_cast<const Sum*>(job.affine);
#pragma unroll
    for (int e = 0; e < kPack; ++e) {
      const bool is_given = affine != nullptr && e < count_;
      scale_[e] = is_given ? affine[column + e] : static_cast<Sum>(job.alpha);
      shift_[e] = is_given ? affine[job.columns + column + e] : 0;
    }
  }

  /// How many of the columns exist. It may be negative.
  __device__ int count() const { return count_; }

  __device__ __forceinline__ void write(int32_t row, const Pack<Sum>& sums) const {
    const bool has_residual = job_.residual.data != nullptr;
    Pack<T> values = {};
    if (has_residual) values = load(job_.residual.row<const T>(row) + column_);
#pragma unroll
    for (int e = 0; e < kPack; ++e) {
      Sum value = fma(sums.at[e], scale_[e], shift_[e]);
      if (has_residual) value = fma(static_cast<Sum>(job_.beta), widen(values.at[e]), value);
      values.at[e] = narrow<T>(job_.relu && value < 0 ? 0 : value);
    }
    store(values, job_.out.row<T>(row) + column_);
  }

 private:
  __device__ __forceinline__ Pack<T> load(const T* from) const {
    if (job_.out_is_chunked) return Pack<T>::load(from);
    Pack<T> values = {};
#pragma unroll
    for (int e = 0; e < kPack; ++e) {
      if (e < count_) values.at[e] = from[e];
    }
    return values;
  }

  __device__ __forceinline__ void store(const Pack<T>& values, T* to) const {
    if (job_.out_is_chunked) return values.store(to);
#pragma unroll
    for (int e = 0; e < kPack; ++e) {
      if (e < count_) to[e] = values.at[e];
    }
  }

  const RowJob& job_;
  const int64_t column_;
  const int count_;
  Sum scale_[kPack];
  Sum shift_[kPack];
};

template <template <class> class Arithmetic, class Shape>
__global__ __launch_bounds__(Shape::kThreads, kResidentBlocks<Arithmetic<Shape>>) void row_kernel(
    const __grid_constant__ RowJob job) {
  using Sum = typename Shape::Sum;
  const RowBlock<Shape> block(job);
  Arithmetic<Shape> math;
  RowLoader<Arithmetic<Shape>> loader(job, block);
  run_pipeline(math, loader);

  const NanRepair<Shape> repair{job, block};
  const bool repairs =
      __syncthreads_or(math.has_nan()) != 0 && __syncthreads_or(repair.finds_bad_weight()) != 0;
  const int64_t column = block.column + pack_column<Shape>();
  const RowWriter<typename Shape::Element> writer(job, column);
  for_each_pack(math, [&](int block_row, Sum* sums) {
    const int slot = block.slot(block_row);
    const int32_t row = job.tiles.target(block.tile, slot);
    if (row < 0 || writer.count() <= 0) return;
#pragma unroll 1
    for (int e = 0; repairs && e < writer.count(); ++e) {
      if (isnan(sums[e])) sums[e] = repair.sum_again(slot, column + e);
    }
    writer.write(row, Pack<Sum>::load(sums));
  });
}

}  // namespace
}  // namespace skerry::conv
