// Which squares become tiles, and which lines are cut. Both planners follow it, so a pattern gives
// the same bits wherever it was built.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "base/math.h"
#include "ops/attention/layout.h"

namespace skerry::attention {

/// Bits [first, first + count), for a count from 1 to 64.
constexpr uint64_t bit_range(int64_t first, int64_t count) {
  return ~uint64_t{0} >> (64 - count) << first;
}

/// From the lowest set bit to the highest.
SKERRY_HOST_DEVICE inline int64_t span_of(uint64_t bits) {
#ifdef __CUDA_ARCH__
  return 65 - __clzll(static_cast<long long>(bits)) - __ffsll(static_cast<long long>(bits));
#else
  return std::bit_width(bits) - std::countr_zero(bits);
#endif
}

/// A place for a tile.
struct Square {
  /// The corners that a band leaves beside its tiles become tiles too, so that it needs no lists.
  SKERRY_HOST_DEVICE bool may_be_corner() const {
    return 2 * int64_t{count} >= span_of(rows) * span_of(columns);
  }

  uint64_t rows = 0;  ///< Those with an entry.
  uint64_t columns = 0;
  int32_t count = 0;  ///< Without repeats.
};

/// A group of over `longest` items is cut into pieces of `length`.
struct CutRule {
  constexpr int64_t pieces_of(int64_t items) const {
    return items > longest ? ceil_div(items, length) : 0;
  }

  constexpr Piece piece(int64_t first, int64_t end, int64_t number, int64_t line) const {
    first += number * length;
    return {first, static_cast<int32_t>(std::min(length, end - first)), static_cast<int32_t>(line)};
  }

  int64_t length;
  int64_t longest;
};

/// What pays on one kind of device.
struct SplitRule {
  SKERRY_HOST_DEVICE bool is_well_filled(const Square& square) const {
    if (square.count < least_entries) return false;
    const int64_t box = round_up(span_of(square.rows), 16) * round_up(span_of(square.columns), 16);
    return square.count >= least_fill * static_cast<double>(box);
  }

  constexpr CutRule for_lists() const { return {piece_entries, 2 * piece_entries}; }

  /// A part is as long as an average strip, so all parts' sums take about as much memory as the
  /// result. Strips of up to three times that stay whole, as those of a long causal pattern do.
  constexpr CutRule for_strips(int64_t tiles, int64_t members, int64_t blocks) const {
    const int64_t length = std::max(part_tiles, tiles / (members * std::max<int64_t>(blocks, 64)));
    return {length, 3 * length};
  }

  constexpr SplitRule without_tiles() const {
    return {INT64_MAX, least_fill, piece_entries, part_tiles};
  }

  int64_t least_entries;  ///< In a tile.
  double least_fill;      ///< Of the box around those entries, with its sides rounded up to 16.
  int64_t piece_entries;  ///< A list of over twice this many makes its line a hub.
  int64_t part_tiles;     ///< The fewest in a part of a long strip, or 0 to cut none.
};

// On the CPU a gathered entry costs about as much as two and a half places of a tile.
inline constexpr SplitRule kCpuRule{
    .least_entries = 192, .least_fill = 0.4, .piece_entries = 1024, .part_tiles = 0};

// Tensor cores make a tile cheap, and one warp is slow over a long list.
inline constexpr SplitRule kCudaRule{
    .least_entries = 256, .least_fill = 0, .piece_entries = 128, .part_tiles = 8};

}  // namespace skerry::attention
