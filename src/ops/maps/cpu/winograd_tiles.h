// The tiles that cover a pairing's targets, and the blocks in which threads take them.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "ops/maps/winograd.h"
#include "simd/winograd.h"
#include "skerry/base/function.h"

namespace skerry::maps {

struct Tile {
  Place corner;
  int32_t count;              ///< Of its targets.
  simd::TileTargets targets;  ///< Rows, or -1.
};

/// Tiles lie in bands of four lines, and each starts at the first column that is not yet covered.
/// Nothing if a target repeats.
Buffer<Tile> cover_targets(const Context& context, const Pairing& pairing, int64_t& count);

/// The rows that a tile reads, with -1 for padding.
simd::TileSources sources_of(const Pairing& pairing, const Place& corner);

/// The most tiles whose products are made together. Each weight then comes from the shared cache
/// once for that many, and their transformed inputs stay close to the core.
inline constexpr int64_t kBlockTiles = 4 * simd::kTilesAtOnce;

/// Cuts tiles into blocks of nearly one size, as many for each thread. No result depends on it.
class Blocks {
 public:
  Blocks(const Context& context, std::span<const Tile> tiles, const WinogradWeight& weight);

  struct Block {
    /// Fills `sums` for the strip at `column`.
    void multiply(simd::MultiplyTiles kernel, int64_t column) const;

    int64_t number;
    int worker;
    std::span<const Tile> tiles;
    const WinogradWeight& weight;
    simd::TileFactors factors;
    std::byte* sums;  ///< [tiles, 36, the strip's width]
  };

  int64_t count() const { return count_; }
  int workers() const { return workers_; }
  void for_each(FunctionRef<void(const Block&)> visit) const;

 private:
  std::span<const Tile> tiles_;
  const WinogradWeight& weight_;
  int64_t groups_;
  int workers_;
  int64_t count_;
  simd::TileFactors layout_;
  int64_t bytes_each_;
  Buffer<std::byte> scratch_;
};

/// `multiply_in_tiles` for codes. Returns false, and has written nothing, if tiles would not pay.
bool multiply_codes(const Context& context, const Pairing& pairing, std::span<const Tile> tiles,
                    const WinogradWeight& weight, const conv::RowProduct& product);

}  // namespace skerry::maps
