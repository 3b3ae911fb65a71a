// The pairs of a row product, a tile at a time, whether they come from a plan or from row lists.
#pragma once

#include <array>
#include <cstdint>
#include <numeric>

#include "base/bisect.h"
#include "ops/conv/cpu/tiles.h"
#include "ops/conv/kernels.h"
#include "simd/gemm.h"

namespace skerry::conv {

struct PairSource {
  int64_t tile_count() const {
    return tiles != nullptr ? tiles->count() : ceil_div(pairs, kTileRows);
  }

  int64_t pairs;
  const Tiles* tiles = nullptr;  ///< Without them, pair p is (sources[p], targets[p]) at offset 0.
  const int32_t* sources = nullptr;  ///< Either may be null, for 0, 1, 2 and so on.
  const int32_t* targets = nullptr;
};

class TilePairs {
 public:
  TilePairs(const PairSource& all, int64_t tile) : first_row(tile * kTileRows) {
    const int32_t* targets = all.targets;
    if (const Tiles* tiles = all.tiles) {
      rows = tiles->rows_in(tile);
      list_size = tiles->sources.size();
      slots = tiles->slots.data();
      starts = tiles->starts_of(tile);
      sources_ascend = tiles->sources_ascend;
      sources_ = tiles->sources.data();
      targets = tiles->targets->rows.data();
    } else {
      const bool gathers = all.sources != nullptr;
      own_starts_[1] = rows = std::min(kTileRows, all.pairs - first_row);
      list_size = gathers ? all.pairs - first_row : rows;
      slots = counting<uint16_t>();
      starts = own_starts_.data();
      sources_ = gathers ? all.sources + first_row : counting<int32_t>();
      first_source_ = gathers ? 0 : first_row;
    }
    if (targets != nullptr) targets_ = targets + first_row;
  }

  TilePairs(const TilePairs&) = delete;
  TilePairs& operator=(const TilePairs&) = delete;

  /// The row of `matrix` for each pair.
  template <class T>
  simd::Rows<T> source_rows(simd::Rows<T> matrix) const {
    return {matrix.data != nullptr ? matrix.at(first_source_) : nullptr, matrix.stride, sources_};
  }

  int64_t source_of(int64_t pair) const { return first_source_ + sources_[pair]; }

  /// Among pairs whose sources ascend, the first from `begin` on whose source is not below `row`.
  int64_t first_from(int64_t begin, int64_t end, int64_t row) const {
    const auto is_below = [own = row - first_source_](int32_t source) { return source < own; };
    return bisect(sources_ + begin, sources_ + end, is_below) - sources_;
  }

  /// The row of each slot, or null if they count from `first_row`.
  const int32_t* targets() const { return targets_; }

  /// The row of `matrix` for each slot, from `column` on.
  template <class T>
  simd::Rows<T> target_rows(simd::Rows<T> matrix, int64_t column) const {
    if (matrix.data == nullptr) return {};
    return {matrix.at(targets_ != nullptr ? 0 : first_row) + column, matrix.stride, targets_};
  }

  const int64_t first_row;
  int64_t rows;
  int64_t list_size;  ///< Of the whole list of sources, which may be read ahead.
  const uint16_t* slots;
  const int64_t* starts;
  bool sources_ascend = true;

 private:
  template <class Index>
  static const Index* counting() {
    static constexpr auto kNumbers = [] {
      std::array<Index, kTileRows> numbers{};
      std::iota(numbers.begin(), numbers.end(), 0);
      return numbers;
    }();
    return kNumbers.data();
  }

  const int32_t* sources_;
  const int32_t* targets_ = nullptr;
  int64_t first_source_ = 0;
  std::array<int64_t, 2> own_starts_{};
};

/// For a product of codes. The stream is inline.
void multiply_codes(const Context& context, const PairSource& pairs, const RowProduct& product);

}  // namespace skerry::conv
