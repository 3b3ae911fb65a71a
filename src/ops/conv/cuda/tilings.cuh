// The instances of the two GEMM kernels. Each path compiles its own in a file to itself.
#pragma once

#include <string_view>
#include <type_traits>

#include "ops/conv/cuda/jobs.h"
#include "ops/conv/cuda/outer_kernel.cuh"
#include "ops/conv/cuda/register_tiles.cuh"
#include "ops/conv/cuda/row_kernel.cuh"
#include "ops/conv/cuda/tensor_cores.cuh"

namespace skerry::conv {
namespace {

/// For bfloat16 and TF32, whose mma came with sm_80. The code's own architecture decides and not
/// the device's, since PTX for sm_75 may run on a later card. Both kinds launch alike.
template <class Shape>
struct TensorCoresFromSm80
    : std::conditional_t<kIsBeforeSm80, RegisterTiles<Shape>, TensorCores<Shape>> {};

template <class T, template <class> class Arithmetic>
struct Tilings {
  template <int kRows, int kColumns, int kWarpColumns, int kStages>
  static Tiling<RowJob> row(std::string_view name) {
    using Shape = BlockShape<T, kRows, kColumns, kWarpColumns, kStages, false>;
    return {name,
            Shape::kRows,
            kColumns,
            Shape::kThreads,
            Shape::kSharedBytes,
            row_kernel<Arithmetic, Shape>};
  }

  template <int kSide, int kWarpColumns, int kStages>
  static Tiling<OuterJob> outer(std::string_view name) {
    using Shape = BlockShape<T, kSide, kSide, kWarpColumns, kStages, true>;
    return {
        name, kSide, kSide, Shape::kThreads, Shape::kSharedBytes, outer_kernel<Arithmetic, Shape>};
  }

  /// Tensor cores outrun memory, so they gain from large tiles. The smallest is for a level with
  /// too few sites to fill the card otherwise.
  static Path up_to_128() {
    static const Tiling<RowJob> rows[] = {
        row<32, 32, 32, 4>("32x32"), row<128, 32, 32, 4>("128x32"), row<128, 64, 64, 3>("128x64"),
        row<128, 128, 64, 3>("128x128")};
    static const Tiling<OuterJob> outers[] = {outer<32, 32, 4>("32x32"), outer<64, 32, 4>("64x64"),
                                              outer<128, 64, 3>("128x128")};
    return {rows, outers};
  }

  /// A lane's sums take at most 64 registers.
  static Path up_to_64() {
    constexpr int kWarpColumns = sizeof(T) == 8 ? 32 : 64;
    static const Tiling<RowJob> rows[] = {row<32, 32, 32, 3>("32x32"),
                                          row<128, 32, 32, 3>("128x32"),
                                          row<128, 64, kWarpColumns, 3>("128x64")};
    static const Tiling<OuterJob> outers[] = {outer<32, 32, 3>("32x32"),
                                              outer<64, kWarpColumns, 3>("64x64")};
    return {rows, outers};
  }
};

}  // namespace
}  // namespace skerry::conv
