// Rows of 8-bit codes times int8 matrices, on tensor cores. It walks a tile as `row_kernel` does.
#include <type_traits>

#include "base/math.h"
#include "ops/conv/cuda/factor.h"
#include "ops/conv/cuda/pipeline.cuh"
#include "ops/conv/cuda/products.h"
#include "ops/cuda/launch.cuh"

namespace skerry::conv {
namespace {

/// Of float32, or of codes.
struct AnyMatrix {
  MatrixView view;
  DType dtype;
  OverflowView overflow;
};

struct IntegerJob {
  TileView tiles;
  MatrixView a;
  OverflowView a_overflow;
  MatrixView b;  // [offsets × columns, depth], since ldmatrix cannot transpose bytes.
  int64_t depth;
  int64_t columns;
  const float* affine;
  const float* residual_scale;
  const float* out_factor;
  AnyMatrix residual;
  bool relu;
  AnyMatrix out;
  bool out_is_in_packs;
};

template <int kColumns>
using ShapeFor = BlockShape<int8_t, kSlotsPerTile, kColumns, kColumns, 3, false>;

template <int kColumns, bool kSignedCodes>
class IntegerCores {
 public:
  using Shape = ShapeFor<kColumns>;
  using ATile = SharedTile<int8_t, Shape::kRows, Shape::kDepth, true>;
  using BTile = SharedTile<int8_t, kColumns, Shape::kDepth, true>;
  static constexpr int kResidentThreads = 512;

  __device__ __forceinline__ void multiply(const int8_t* a_tile, const int8_t* b_tile) {
    const int lane = Shape::lane();
#pragma unroll
    for (int k = 0; k < Shape::kDepth; k += 2 * kChunkBytes) {
      uint32_t a[2][4];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        cuda::load_matrix_x4(a[half],
                             a_tile + ATile::index(Shape::warp_row() + 16 * half + lane % 16,
                                                   k + lane / 16 * kChunkBytes));
      }
#pragma unroll
      for (int j = 0; j < kFragments; j += 2) {
        uint32_t b[4];
        cuda::load_matrix_x4(b, b_tile + BTile::index(8 * (j + lane / 16) + lane % 8,
                                                      k + lane / 8 % 2 * kChunkBytes));
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          cuda::mma_m16n8k32_int8<kSignedCodes>(sums_[half][j], a[half], {b[0], b[1]});
          cuda::mma_m16n8k32_int8<kSignedCodes>(sums_[half][j + 1], a[half], {b[2], b[3]});
        }
      }
    }
  }

  /// As floats, which is the epilogue's first step.
  template <int kHalf>
  __device__ __forceinline__ void store(float* rows) const {
    float* first = rows + Shape::lane() / 4 * Shape::kExitStride + Shape::lane() % 4 * 2;
#pragma unroll
    for (int i = 0; i < 2 * kFragments; ++i) {
      const int32_t* sums = sums_[kHalf][i / 2] + i % 2 * 2;
      Pack<float, 2>{{static_cast<float>(sums[0]), static_cast<float>(sums[1])}}.store(
          first + i / 2 * 8 + i % 2 * 8 * Shape::kExitStride);
    }
  }

 private:
  static constexpr int kFragments = kColumns / 8;

  int32_t sums_[2][kFragments][4] = {};
};

template <class Math>
class CodeLoader {
  using Shape = typename Math::Shape;
  using CopyA = TileCopy<int8_t, typename Math::ATile, Shape::kThreads>;
  using CopyB = TileCopy<int8_t, typename Math::BTile, Shape::kThreads>;

 public:
  __device__ CodeLoader(const IntegerJob& job, int tile, int64_t column)
      : job_(job),
        column_(column),
        step_(job.tiles.first_step(tile)),
        end_(job.tiles.first_step(tile + 1)) {}

  __device__ bool has_more() const { return step_ < end_; }

  /// Whether a row that this thread has loaded has an excess.
  __device__ bool met_excess() const { return marks_ != 0; }

  __device__ __forceinline__ bool load(int8_t* a_tile, int8_t* b_tile) {
    const Step step = job_.tiles.step_at(step_);
    const int64_t k = k_ + CopyA::column();
#pragma unroll
    for (int pass = 0; pass < CopyA::kPasses; ++pass) {
      const int32_t source = job_.tiles.source(step_, CopyA::row(pass));
      CopyA::start(a_tile, pass, job_.a.row<const int8_t>(source) + k,
                   source >= 0 && k < job_.depth);
      if (source >= 0 && k == 0) marks_ |= job_.a_overflow.marks[source];
    }
#pragma unroll
    for (int pass = 0; pass < CopyB::kPasses; ++pass) {
      const int64_t column = column_ + CopyB::row(pass);
      CopyB::start(b_tile, pass,
                   job_.b.row<const int8_t>(step.offset() * job_.columns + column) + k,
                   column < job_.columns && k < job_.depth);
    }
    k_ += Shape::kDepth;
    if (k_ >= job_.depth) {
      k_ = 0;
      ++step_;
    }
    return step.has_band(Shape::band());
  }

 private:
  const IntegerJob& job_;
  const int64_t column_;
  int step_;
  const int end_;
  int64_t k_ = 0;
  unsigned marks_ = 0;
};

/// Each excess of a slot's sources times its weights, for `count` columns from `column` on.
template <class Code>
__device__ __forceinline__ Pack<float> sum_excess(const IntegerJob& job, int tile, int slot,
                                                  int64_t column, int64_t count) {
  Pack<float> sums = {};
#pragma unroll 1
  for (int step = job.tiles.first_step(tile); step < job.tiles.first_step(tile + 1); ++step) {
    const int32_t source = job.tiles.source(step, slot);
    if (source < 0 || job.a_overflow.marks[source] == 0) continue;
    const int8_t* weights =
        job.b.row<const int8_t>(job.tiles.step_at(step).offset() * job.columns + column);
#pragma unroll 1
    for (int64_t k = 0; k < job.depth; ++k) {
      const float amount = job.a_overflow.excess_at(job.a.row<const Code>(source)[k], source, k);
      if (amount == 0) continue;
#pragma unroll
      for (int e = 0; e < kPerPack<float>; ++e) {
        if (e < count)
          sums.at[e] = __fadd_rn(sums.at[e], __fmul_rn(amount, weights[e * job.b.stride + k]));
      }
    }
  }
  return sums;
}

/// The `Epilogue` of one element, but for the rounding to a code. No operation may be fused.
__device__ __forceinline__ float finish(const IntegerJob& job, float sum, int32_t row, int64_t c) {
  float value = __fadd_rn(__fmul_rn(sum, job.affine[c]), job.affine[job.columns + c]);
  if (const MatrixView& rows = job.residual.view; rows.data != nullptr) {
    const OverflowView& overflow = job.residual.overflow;
    const float residual = job.residual.dtype == DType::kFloat32 ? rows.row<const float>(row)[c]
                           : job.residual.dtype == DType::kInt8
                               ? overflow.value_at(rows.row<const int8_t>(row)[c], row, c)
                               : overflow.value_at(rows.row<const uint8_t>(row)[c], row, c);
    value =
        __fadd_rn(value, job.residual_scale != nullptr ? __fmul_rn(residual, job.residual_scale[c])
                                                       : residual);
  }
  if (job.relu && value < 0) value = 0;
  return job.out_factor != nullptr ? __fmul_rn(value, job.out_factor[c]) : value;
}

template <class T>
__device__ __forceinline__ void write_pack(const IntegerJob& job, const Pack<T>& pack, T* to,
                                           int64_t count) {
  if (job.out_is_in_packs) return pack.store(to);
#pragma unroll
  for (int e = 0; e < kPerPack<T>; ++e) {
    if (e < count) to[e] = pack.at[e];
  }
}

template <int kColumns, bool kSignedCodes>
__global__ __launch_bounds__(
    ShapeFor<kColumns>::kThreads,
    kResidentBlocks<IntegerCores<
        kColumns, kSignedCodes>>) void integer_kernel(const __grid_constant__ IntegerJob job) {
  using Math = IntegerCores<kColumns, kSignedCodes>;
  const auto per_tile = static_cast<unsigned>((job.columns + kColumns - 1) / kColumns);
  const auto tile = static_cast<int>(blockIdx.x / per_tile);
  const int64_t first = int64_t{blockIdx.x % per_tile} * kColumns;
  Math math;
  CodeLoader<Math> loader(job, tile, first);
  run_pipeline(math, loader);
  const bool has_excess = __syncthreads_or(loader.met_excess() ? 1 : 0) != 0;

  const int64_t column = first + pack_column<typename Math::Shape>();
  const int64_t count = job.columns - column;
  for_each_pack(math, [&](int slot, const float* sums) {
    const int32_t row = job.tiles.target(tile, slot);
    if (row < 0 || count <= 0) return;
    using Code = std::conditional_t<kSignedCodes, int8_t, uint8_t>;
    Pack<float> values = {};
    if (has_excess) values = sum_excess<Code>(job, tile, slot, column, count);
    Pack<uint8_t> codes = {};
#pragma unroll
    for (int e = 0; e < kPerPack<float>; ++e) {
      if (e >= count) continue;
      const float value = finish(job, __fadd_rn(sums[e], values.at[e]), row, column + e);
      values.at[e] = value;
      if (job.out.dtype == DType::kInt8)
        codes.at[e] = static_cast<uint8_t>(job.out.overflow.encode<int8_t>(value, row, column + e));
      if (job.out.dtype == DType::kUInt8)
        codes.at[e] = job.out.overflow.encode<uint8_t>(value, row, column + e);
    }
    if (job.out.dtype == DType::kFloat32) {
      write_pack(job, values, job.out.view.row<float>(row) + column, count);
    } else {
      write_pack(job, codes, job.out.view.row<uint8_t>(row) + column, count);
    }
  });
}

template <int kColumns>
void launch(const Context& context, const IntegerJob& job, bool signed_codes) {
  using Shape = ShapeFor<kColumns>;
  launch_blocks(context, "integer product",
                signed_codes ? integer_kernel<kColumns, true> : integer_kernel<kColumns, false>,
                {ceil_div(job.tiles.target_count, kSlotsPerTile) * ceil_div(job.columns, kColumns),
                 Shape::kThreads, Shape::kSharedBytes},
                job);
}

}  // namespace

void multiply_codes(const Context& context, const TileView& tiles, const MatrixView& a,
                    const RowProduct& product) {
  const Epilogue& epilogue = product.epilogue;
  const auto vector = [](const std::optional<Tensor>& given) {
    return given ? given->data<float>() : nullptr;
  };
  const auto any = [](const Tensor& matrix, const std::optional<Overflow>& overflow) {
    return AnyMatrix{matrix_view(matrix), matrix.dtype(), overflow_view(overflow)};
  };
  const Tensor& out = product.out;
  constexpr int kPack = kPerPack<float>;
  const IntegerJob job{
      .tiles = tiles,
      .a = a,
      .a_overflow = overflow_view(product.a_overflow),
      .b = matrix_view(product.b),
      .depth = product.a.shape()[1],
      .columns = out.shape()[1],
      .affine = vector(epilogue.affine),
      .residual_scale = vector(epilogue.residual_scale),
      .out_factor = vector(epilogue.out_factor),
      .residual =
          epilogue.residual ? any(*epilogue.residual, product.residual_overflow) : AnyMatrix{},
      .relu = epilogue.relu,
      .out = any(out, product.out_overflow),
      .out_is_in_packs =
          out.shape()[1] % kPack == 0 && out.strides()[0] % kPack == 0 &&
          reinterpret_cast<uintptr_t>(out.raw_data()) % (kPack * itemsize(out.dtype())) == 0};
  (job.columns <= 32 ? launch<32> : launch<64>)(context, job, product.a.dtype() == DType::kInt8);
}

}  // namespace skerry::conv
