#include "ops/maps/cpu/winograd_tiles.h"

#include <algorithm>

#include "base/math.h"
#include "skerry/runtime/parallel.h"

namespace skerry::maps {

using simd::kTileInputs;
using simd::kTileSide;
using simd::kTileSpan;

bool fits_tiles(const Window& window) {
  return std::ranges::all_of(window, [](const Axis& axis) {
    return axis.sampling == Sampling::kZeros && axis.kernel == 3 && axis.stride == 1 &&
           axis.dilation == 1;
  });
}

Buffer<Tile> cover_targets(const Context& context, const Pairing& pairing, int64_t& count) {
  const PairingView view = pairing.view();
  const uint64_t* const keys = pairing.targets->keys.data();
  const uint64_t* const end = keys + pairing.targets->size();
  count = 0;
  if (std::adjacent_find(keys, end) != end) return {};
  const int64_t width = view.out[1];
  const int64_t most = pairing.targets->batches * ceil_div(int64_t{view.out[0]}, kTileSide) *
                       ceil_div(width, kTileSide);
  Buffer<Tile> tiles(context, std::min(most, end - keys));
  for (const uint64_t* band = keys; band != end;) {
    const Place first = view.place_of(*band);
    const int64_t lines = std::min<int64_t>(kTileSide, view.out[0] - first.y);
    const uint64_t origin = *band - first.x;
    std::array<const uint64_t*, kTileSide + 1> bounds{band};
    for (int64_t y = 1; y <= kTileSide; ++y)
      bounds[y] = std::lower_bound(bounds[y - 1], end, origin + std::min(y, lines) * width);
    for (auto next = bounds;;) {
      const auto column_of = [&](int64_t y) {
        return next[y] != bounds[y + 1] ? static_cast<int64_t>(*next[y] - origin) - y * width
                                        : width + kTileSide;
      };
      const int64_t x = std::min({column_of(0), column_of(1), column_of(2), column_of(3)});
      if (x >= width) break;
      Tile& tile = tiles.data()[count++] = {{first.item, first.y, static_cast<int32_t>(x)}, 0, {}};
      tile.targets.fill(-1);
      for (int64_t y = 0; y < kTileSide; ++y) {
        for (; column_of(y) < x + kTileSide; ++next[y], ++tile.count)
          tile.targets[y * kTileSide + column_of(y) - x] = static_cast<int32_t>(next[y] - keys);
      }
    }
    band = bounds.back();
  }
  return tiles;
}

simd::TileSources sources_of(const Pairing& pairing, const Place& corner) {
  const CellView from = pairing.from->view();
  const int64_t top = corner.y - pairing.window[0].before;
  const int64_t left = corner.x - pairing.window[1].before;
  simd::TileSources sources;
  sources.fill(-1);
  for (int64_t y = std::max<int64_t>(-top, 0); y < kTileSpan && top + y < from.height; ++y) {
    const int32_t* const line = from.line(corner.item, top + y);
    for (int64_t x = std::max<int64_t>(-left, 0); x < kTileSpan && left + x < from.width; ++x)
      sources[y * kTileSpan + x] = line[left + x];
  }
  return sources;
}

Blocks::Blocks(const Context& context, std::span<const Tile> tiles, const WinogradWeight& weight)
    : tiles_(tiles),
      weight_(weight),
      groups_(ceil_div(std::ssize(tiles), simd::kTilesAtOnce)),
      workers_(static_cast<int>(std::clamp<int64_t>(groups_, 1, get_num_threads()))),
      count_(std::min(groups_, round_up(ceil_div(std::ssize(tiles), kBlockTiles), workers_))) {
  const int64_t row = round_up(weight.words * int64_t{sizeof(float)}, simd::kLineBytes);
  // An odd number of lines, so that a tile's 36 rows do not compete for a few sets of the cache.
  layout_ = {nullptr, row, kBlockTiles * row + simd::kLineBytes};
  bytes_each_ =
      kTileInputs * (layout_.matrix_bytes + kBlockTiles * weight.strip * int64_t{sizeof(float)});
  scratch_ = Buffer<std::byte>(context, workers_ * bytes_each_);
}

void Blocks::for_each(FunctionRef<void(const Block&)> visit) const {
  parallel_for(count_, 1, workers_, [&](int64_t number, int64_t, int worker) {
    const auto start_of = [&](int64_t block) {
      return std::min(block * groups_ / count_ * simd::kTilesAtOnce, std::ssize(tiles_));
    };
    simd::TileFactors factors = layout_;
    factors.data = const_cast<std::byte*>(scratch_.data()) + worker * bytes_each_;
    const auto own = tiles_.subspan(start_of(number), start_of(number + 1) - start_of(number));
    // What fills up the last group is multiplied too, and might be slow subnormal numbers.
    const int64_t filler = round_up(std::ssize(own), simd::kTilesAtOnce) - std::ssize(own);
    for (int64_t i = 0; i < kTileInputs && filler > 0; ++i)
      std::fill_n(factors.at(i, std::ssize(own)), filler * factors.row_bytes, std::byte{0});
    visit({number, worker, own, weight_, factors, factors.at(kTileInputs, 0)});
  });
}

void Blocks::Block::multiply(simd::MultiplyTiles kernel, int64_t column) const {
  kernel({factors, std::ssize(tiles), weight.words,
          static_cast<const std::byte*>(weight.data.raw_data()) +
              weight.start_of(column) * sizeof(float),
          weight.width_at(column), sums});
}

}  // namespace skerry::maps
