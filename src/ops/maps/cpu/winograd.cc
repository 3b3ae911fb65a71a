// Real features in Winograd tiles.
#include "ops/maps/winograd.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "ops/conv/cpu/rows.h"
#include "ops/maps/cpu/winograd_tiles.h"

namespace skerry::maps {
namespace {

/// A tile costs as much as this many cells that are multiplied directly.
constexpr int32_t kCellsPerTile = 4;

/// Marks in `is_left` the tiles with an input that is not finite, and leaves them out. It would
/// spread to all of their cells.
template <class T>
void multiply_reals(const Context& context, const Pairing& pairing, std::span<const Tile> tiles,
                    const WinogradWeight& weight, const conv::RowProduct& product,
                    std::span<uint8_t> is_left) {
  const simd::WinogradKernels<T> kernels = simd::winograd_kernels<T>();
  const conv::Epilogue& epilogue = product.epilogue;
  const int64_t padded = round_up(weight.columns, simd::kLine<T>);
  auto affine = Buffer<float>::zeros(context, 2 * padded);
  std::fill_n(affine.data(), padded, 1);
  for (int64_t part = 0; part < 2 && epilogue.affine; ++part) {
    std::copy_n(epilogue.affine->data<float>() + part * weight.columns, weight.columns,
                affine.data() + part * padded);
  }
  const auto zeros = Buffer<T>::zeros(context, weight.depth);
  const simd::TileInput<T> input{conv::rows_of<const T>(product.a), zeros.data(), weight.depth};
  const auto out = conv::rows_of<T>(product.out);
  const auto residual =
      epilogue.residual ? conv::rows_of<const T>(*epilogue.residual) : simd::Rows<const T>{};

  Blocks(context, tiles, weight).for_each([&](const Blocks::Block& block) {
    uint8_t* const is_bad = is_left.data() + (block.tiles.data() - tiles.data());
    const int64_t count = std::ssize(block.tiles);
    simd::TileSources sources = sources_of(pairing, block.tiles[0].corner);
    for (int64_t i = 0; i < count; ++i) {
      const auto next = sources_of(pairing, block.tiles[std::min(i + 1, count - 1)].corner);
      is_bad[i] = kernels.transform(input, sources, next, block.factors, i) ? 0 : 1;
      sources = next;
    }
    for (int64_t column = 0; column < weight.columns; column += weight.strip) {
      block.multiply(kernels.multiply, column);
      const int64_t width = weight.width_at(column);
      const simd::Finish<T> finish{
          .rows = 0,
          .columns = std::min(width, weight.columns - column),
          .scale = affine.data() + column,
          .shift = affine.data() + padded + column,
          .residual = {residual.data != nullptr ? residual.data + column : nullptr,
                       residual.stride},
          .beta = 1,
          .relu = epilogue.relu,
          .out = {out.data + column, out.stride}};
      const auto* const sums = reinterpret_cast<const float*>(block.sums);
      for (int64_t i = 0; i < count; ++i) {
        if (is_bad[i] != 0) continue;
        kernels.finish(sums + i * simd::kTileInputs * width, width, block.tiles[i].targets,
                       block.tiles[std::min(i + 1, count - 1)].targets, finish);
      }
    }
  });
}

int64_t multiply_directly(const Context& context, const conv::Plan& plan,
                          const conv::RowProduct& product) {
  conv::multiply_rows(context, &plan, product);
  return plan.num_pairs;
}

}  // namespace

int64_t multiply_in_tiles(const Context& context, const Pairing& pairing,
                          const WinogradWeight& weight, const conv::RowProduct& product) {
  int64_t count = 0;
  Buffer<Tile> covering = cover_targets(context, pairing, count);
  const std::span all(covering.data(), count);
  if (product.packed->dtype == DType::kInt8 || all.empty()) {
    return !all.empty() && multiply_codes(context, pairing, all, weight, product)
               ? count * simd::kTileInputs
               : multiply_directly(context, pairing.plan(context), product);
  }

  std::vector<int32_t> rest;
  const auto leave = [&](const Tile& tile) {
    std::ranges::copy_if(tile.targets, std::back_inserter(rest), [](int32_t r) { return r >= 0; });
  };
  count = 0;
  for (const Tile& tile : all) {
    if (tile.count >= kCellsPerTile) {
      all[count++] = tile;
    } else {
      leave(tile);
    }
  }
  auto is_left = Buffer<uint8_t>::zeros(context, count);
  visit_dtype<float, BFloat16>(product.a.dtype(), [&]<class T>() {
    multiply_reals<T>(context, pairing, all.first(count), weight, product,
                      std::span(is_left.data(), count));
  });
  for (int64_t i = 0; i < count; ++i) {
    if (is_left.data()[i] != 0) leave(all[i]);
  }
  if (rest.empty()) return count * simd::kTileInputs;

  conv::Sites sites{{context, std::ssize(rest)}, {context, std::ssize(rest)}};
  std::ranges::copy(rest, sites.rows.data());
  std::ranges::transform(rest, sites.keys.data(),
                         [&](int32_t row) { return pairing.targets->keys.data()[row]; });
  const auto plan = list_pairs(OnCpu{}, context, pairing,
                               pairing.layer(std::make_shared<conv::Sites>(std::move(sites))));
  return count * simd::kTileInputs + multiply_directly(context, *plan, product);
}

}  // namespace skerry::maps
