// The body of `multiply_rows`: the order of a tile's work, and its prefetches.
#if defined(SKERRY_SIMD_ROW_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SKERRY_SIMD_ROW_TILE_INL_H
#undef SKERRY_SIMD_ROW_TILE_INL_H
#else
#define SKERRY_SIMD_ROW_TILE_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "base/math.h"
#include "simd/convert-inl.h"
#include "simd/gemm.h"
#include "simd/pair_blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::simd::HWY_NAMESPACE {

/// Sums restart from zero at this depth, which bounds their rounding error. For float32 it is that
/// of a mask, so that they are rounded alike whether or not zeros are skipped.
template <class T>
inline constexpr int64_t kDepthBlock = std::is_same_v<T, float> ? kMaskDepth : 256;

/// Writes `count` rows of the output from `first` on, and leaves their sums at 0.
template <class T>
HWY_NOINLINE void finish_rows(const RowTile<T>& tile, int64_t first, int64_t count) {
  const SumTag<T> d;
  const Finish<T> finish = tile.finish;  // A copy, which the stores are known to leave alone.
  const auto least = hn::Set(d, finish.relu ? 0 : -INFINITY);
  const int64_t width = tile.width;
  SumType<T>* sums = tile.sums + first * width;
  for (int64_t row = first; row < first + count; ++row, sums += width) {
    const int64_t later = std::min(row + kLookahead, finish.rows - 1);
    prefetch(finish.out.at(later), finish.columns);
    const T* residual = nullptr;
    if (finish.residual.data != nullptr) {
      prefetch(finish.residual.at(later), finish.columns);
      residual = finish.residual.at(row);
    }
    T* out = finish.out.at(row);
    int64_t i = 0;
    for (; i < finish.columns; i += kLanes<T>) {
      auto value = hn::MulAdd(hn::Load(d, sums + i), hn::LoadU(d, finish.scale + i),
                              hn::LoadU(d, finish.shift + i));
      hn::Store(hn::Zero(d), d, sums + i);
      if (residual != nullptr) {
        value =
            hn::MulAdd(load_wide(residual + i, finish.columns - i), hn::Set(d, finish.beta), value);
      }
      store_narrow(zero_below(value, least), out + i, finish.columns - i);
    }
    for (; i < width; i += kLanes<T>) hn::Store(hn::Zero(d), d, sums + i);
  }
}

/// Whether the group's pairs are the tile's rows, in order.
template <class T>
bool has_every_row(const RowTile<T>& tile, int64_t group) {
  if (tile.starts[group + 1] - tile.starts[group] != tile.finish.rows) return false;
  const uint16_t* slots = tile.slots + tile.starts[group];
  uint16_t differences = 0;
  for (int row = 0; row < tile.finish.rows; ++row) differences |= slots[row] ^ row;
  return differences == 0;
}

/// Whether enough of the factors are 0, going by a few rows. A wrong guess costs only time.
inline bool has_many_zeros(const RowTile<float>& tile) {
  constexpr int64_t kSamples = 16;
  const int64_t pairs = tile.starts[tile.groups] - tile.starts[0];
  if (pairs < kSamples) return false;
  const int64_t depth = std::min(tile.depth, kMaskDepth);
  int64_t nonzeros = 0;
  for (int64_t sample = 0; sample < kSamples; ++sample) {
    const float* row = tile.a.at(tile.starts[0] + sample * pairs / kSamples);
    nonzeros += std::popcount(find_nonzeros(row, depth));
  }
  // With 16 registers the plain kernel is further from the peak, and so is beaten sooner.
  constexpr int64_t kOneIn = kRegisters == 16 ? 4 : 3;
  return kOneIn * nonzeros < (kOneIn - 1) * kSamples * depth;
}

using AddNonzeros = void (*)(const PairList<float>&, int64_t);

/// Null unless the tile's width is an even number of lines, and a row of its sums fits the
/// registers.
template <int kLines = kMostSkippingLines>
AddNonzeros nonzeros_kernel(const RowTile<float>& tile) {
  constexpr int kVectors = kLines * kLine<float> / kLanes<float>;
  if constexpr (kVectors + 2 < kRegisters) {
    if (tile.width == kLines * kLine<float>) return add_nonzeros<kVectors>;
  }
  if constexpr (kLines > kLeastSkippingLines) return nonzeros_kernel<kLines - 2>(tile);
  return nullptr;
}

/// The middle group comes last: in a submanifold layer it has every
/// row, so each is written out as soon as it is complete, while the next ones are multiplied.
template <class T, class Math>
class TileMultiplier {
 public:
  explicit TileMultiplier(const RowTile<T>& tile)
      : tile_(tile),
        middle_(tile.groups / 2),
        lookahead_(lookahead_for(tile.depth, tile.width)),
        ends_with_every_row_(tile.depth > 0 && has_every_row(tile, middle_)) {
    if constexpr (std::is_same_v<T, float>) {
      if (tile.may_skip_zeros && tile.b_stride == tile.width && has_many_zeros(tile))
        add_nonzeros_ = nonzeros_kernel(tile);
    }
    ends_in_registers_ = ends_with_every_row_ && std::is_same_v<T, Sum> &&
                         add_nonzeros_ == nullptr && tile.finish.columns == tile.width &&
                         tile.finish.residual.data == nullptr;
  }

  void run() {
    if (tile_.depth > 0) {
      add_groups(middle_ + 1, tile_.groups);
      add_groups(0, middle_ + 1);
    }
    if (!ends_with_every_row_) finish_rows(tile_, 0, tile_.finish.rows);
  }

 private:
  using Sum = SumType<T>;

  /// Halves are widened into the L1 cache, since only a float can be broadcast from memory.
  static constexpr bool kWidens = !std::is_same_v<T, typename Math::Factor>;

  /// Pairs that are widened or finished at one time.
  static constexpr int64_t kBatch = 2 * kBlockPairs;

  void add_groups(int64_t first, int64_t end) {
    prefetch_first(tile_.starts[first], tile_.starts[end], 0);
    for (int64_t group = first; group < end; ++group) {
      for (int64_t k = 0; k < tile_.depth; k += kDepthBlock<T>) add_group(group, k);
    }
  }

  /// Fetches what no earlier pair will have: the first rows of a run, from depth `k` on.
  HWY_INLINE void prefetch_first(int64_t begin, int64_t end, int64_t k) const {
    for (int64_t pair = begin; pair < std::min(begin + lookahead_, end); ++pair) {
      prefetch(tile_.a.at(pair) + k, std::min(tile_.depth - k, kDepthBlock<T>));
    }
  }

  /// Over the block of depth that starts at `k`.
  HWY_INLINE void add_group(int64_t group, int64_t k) {
    const int64_t begin = tile_.starts[group];
    const int64_t end = tile_.starts[group + 1];
    const bool is_last_block = k + kDepthBlock<T> >= tile_.depth;
    const bool finishes = is_last_block && group == middle_ && ends_with_every_row_;
    if (!is_last_block) prefetch_first(begin, end, k + kDepthBlock<T>);
    int64_t pair = begin;
    if constexpr (std::is_same_v<T, Sum>) {
      if (finishes && ends_in_registers_) {
        const int64_t whole = (end - begin) / kBlockPairs * kBlockPairs;
        finish_pairs(list_of(group, k, begin, whole), tile_.finish, whole);
        pair += whole;
      }
    }
    const int64_t batch = kWidens || finishes ? kBatch : end - begin;
    for (; pair < end; pair += batch) {
      const int64_t count = std::min(batch, end - pair);
      add(list_of(group, k, pair, count), count);
      if (finishes) finish_rows(tile_, pair - begin, count);
    }
  }

  HWY_INLINE PairList<Sum, Math> list_of(int64_t group, int64_t k, int64_t first, int64_t count) {
    const int64_t depth = std::min(kDepthBlock<T>, tile_.depth - k);
    const T* a = tile_.a.data + k;
    const int64_t stride = tile_.a.stride;
    const int32_t* list = tile_.a.list + first;
    const auto later =
        LaterRows::of(a, stride, list + std::min(lookahead_, tile_.list_size - first - count));
    const uint16_t* slots = tile_.slots + first;
    const Sum* b = tile_.b + (group * tile_.depth + k) / Math::kDepth * tile_.b_stride;
    if constexpr (kWidens) {
      static constexpr std::array<int32_t, kBatch> kInOrder{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
      const int64_t padded = round_up(depth, kLine<T>);
      for (int64_t i = 0; i < count; ++i) widen(a + list[i] * stride, depth, wide_ + i * padded);
      return {wide_, padded, kInOrder.data(), later,      slots,
              depth, b,      tile_.b_stride,  tile_.sums, tile_.width};
    } else {
      return {a, stride, list, later, slots, depth, b, tile_.b_stride, tile_.sums, tile_.width};
    }
  }

  HWY_INLINE void add(const PairList<Sum, Math>& pairs, int64_t count) const {
    if constexpr (std::is_same_v<T, float>) {
      if (add_nonzeros_ != nullptr) return add_nonzeros_(pairs, count);
    }
    add_pairs(pairs, count);
  }

  const RowTile<T> tile_;
  const int64_t middle_;
  const int64_t lookahead_;
  const bool ends_with_every_row_;
  bool ends_in_registers_;
  AddNonzeros add_nonzeros_ = nullptr;
  HWY_ALIGN Sum wide_[kWidens ? kBatch * kDepthBlock<T> : 1];
};

template <class T, class Math = Fma<SumType<T>>>
void multiply_rows(const RowTile<T>& tile) {
  TileMultiplier<T, Math>(tile).run();
}

}  // namespace skerry::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
