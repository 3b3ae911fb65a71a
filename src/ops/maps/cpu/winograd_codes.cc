// 8-bit codes in Winograd tiles. The sums are exact, and end as those of a sparse convolution do.
#include <algorithm>
#include <vector>

#include "ops/conv/cpu/integer_product.h"
#include "ops/maps/cpu/winograd_tiles.h"

namespace skerry::maps {
namespace {

using simd::kTileSide;
using simd::kTileSpan;

/// With fewer targets in the average tile, VNNI's direct products are faster.
constexpr int64_t kLeastMeanTargets = 9;

constexpr int64_t kTileCells = int64_t{kTileSide} * kTileSide;

/// One strip of one tile, as the rows that an `IntegerKernel` finishes.
class TileRows {
 public:
  TileRows(const Tile& tile, int64_t width, float* scratch) : width_(width), extras_(scratch) {
    for (int32_t cell = 0; cell < kTileCells; ++cell) {
      if (tile.targets[cell] < 0) continue;
      cells_[count_] = cell;
      rows_[count_++] = tile.targets[cell];
    }
  }

  /// `b` is the first of the plain weight's matrices, which are `matrix_size` apart.
  void add_products(const simd::IntegerKernel& kernel, const conv::ExcessRows& all,
                    const simd::TileSources& sources, const int32_t* b, int64_t matrix_size) {
    for (int64_t slot = 0; slot < count_; ++slot) {
      const int32_t corner = cells_[slot] / kTileSide * kTileSpan + cells_[slot] % kTileSide;
      for (int offset = 0; offset < 9; ++offset) {
        const auto excess = all.of_row(sources[corner + offset / 3 * kTileSpan + offset % 3]);
        if (!excess.empty())
          kernel.add_excess(excess, b + offset * matrix_size, width_, extras_of(slot));
      }
    }
  }

  void add_residuals(const conv::ExcessRows& all, int64_t column) {
    for (int64_t slot = 0; slot < count_; ++slot) {
      for (const Excess& excess : all.of_row(rows_[slot])) {
        if (const int64_t at = excess.column - column; at >= 0 && at < width_)
          extras_of(slot)[width_ + at] = excess.amount;
      }
    }
  }

  int64_t count() const { return count_; }
  const int32_t* rows() const { return rows_.data(); }
  const bool* marks() const { return marks_.data(); }

 private:
  float* extras_of(int64_t slot) {
    float* const terms = extras_ + 2 * slot * width_;
    if (!marks_[slot]) std::fill_n(terms, 2 * width_, 0);
    marks_[slot] = true;
    return terms;
  }

  int64_t width_;
  float* extras_;
  int64_t count_ = 0;
  simd::TileTargets cells_{};
  simd::TileTargets rows_{};
  std::array<bool, kTileCells> marks_{};
};

}  // namespace

bool multiply_codes(const Context& context, const Pairing& pairing, std::span<const Tile> tiles,
                    const WinogradWeight& weight, const conv::RowProduct& product) {
  const conv::Packed& packed = *product.packed;
  const bool is_signed = packed.features == DType::kInt8;
  const simd::WinogradCodeKernels kernels = simd::winograd_code_kernels(is_signed);
  const simd::IntegerKernel plain = simd::integer_kernel(is_signed, packed.has_small_pairs);
  if (kernels.multiply == nullptr || !conv::is_packed_for(plain, packed) ||
      pairing.targets->size() < kLeastMeanTargets * std::ssize(tiles)) {
    return false;
  }
  const conv::CodeEpilogue epilogue(context, product);
  const conv::Strips strips = conv::Strips::of(packed);
  const conv::ExcessRows a_excess(context, conv::excess_in(product.a_overflow),
                                  product.a.shape()[0]);
  const conv::ExcessRows residual_excess(context, conv::excess_in(product.residual_overflow),
                                         product.out.shape()[0]);
  const auto zeros = Buffer<uint8_t>::zeros(context, weight.depth);
  const simd::TileInput<uint8_t> input{
      {static_cast<const uint8_t*>(product.a.raw_data()), product.a.strides()[0]},
      zeros.data(),
      weight.depth};
  const auto* const out = static_cast<const std::byte*>(product.out.raw_data());
  const int64_t out_size = itemsize(product.out.dtype());
  const int64_t out_stride = product.out.strides()[0] * out_size;
  const Blocks blocks(context, tiles, weight);
  const int64_t tile_size = kTileCells * weight.strip;
  Buffer<int32_t> all_sums(context, blocks.workers() * tile_size);
  Buffer<float> all_extras(context, 2 * all_sums.size());
  std::vector<std::vector<Excess>> out_excess(blocks.count());

  blocks.for_each([&](const Blocks::Block& block) {
    const int64_t count = std::ssize(block.tiles);
    std::array<simd::TileSources, kBlockTiles> sources;
    std::array<bool, kBlockTiles> has_excess{};
    for (int64_t i = 0; i < count; ++i) {
      sources[i] = sources_of(pairing, block.tiles[i].corner);
      has_excess[i] = !a_excess.is_empty() && std::ranges::any_of(sources[i], [&](int32_t row) {
        return !a_excess.of_row(row).empty();
      });
    }
    for (int64_t i = 0; i < count; ++i)
      kernels.transform(input, sources[i], sources[std::min(i + 1, count - 1)], block.factors, i);
    int32_t* const sums = all_sums.data() + block.worker * tile_size;
    float* const extras = all_extras.data() + block.worker * tile_size * 2;
    for (int64_t column = 0; column < weight.columns; column += weight.strip) {
      block.multiply(kernels.multiply, column);
      const int64_t width = weight.width_at(column);
      for (int64_t i = 0; i < count; ++i) {
        for (const int32_t row : block.tiles[std::min(i + 1, count - 1)].targets) {
          if (row >= 0) __builtin_prefetch(out + row * out_stride + column * out_size, 1);
        }
        kernels.recover(
            reinterpret_cast<const int32_t*>(block.sums) + i * simd::kTileInputs * width, width,
            block.tiles[i].targets, sums);
        TileRows rows(block.tiles[i], width, extras);
        if (has_excess[i]) {
          rows.add_products(plain, a_excess, sources[i], conv::first_matrix(packed, column),
                            strips.rows() * width);
        }
        if (!residual_excess.is_empty()) rows.add_residuals(residual_excess, column);
        const auto keep_excess = [&](int64_t slot, int64_t at, std::span<const float> values) {
          epilogue.keep_excess(rows.rows()[slot], column + at, values, out_excess[block.number]);
        };
        simd::IntegerTile job = epilogue.tile(column, 0, rows.rows(), keep_excess);
        job.sums = sums;
        job.rows = rows.count();
        job.has_extras = rows.marks();
        job.extras = extras;
        plain.finish(job);
      }
    }
  });
  if (product.out_overflow) product.out_overflow->assign(out_excess);
  return true;
}

}  // namespace skerry::maps
