// The inner loops of `multiply_rows`: a list of pairs times one matrix.
#if defined(SKERRY_SIMD_PAIR_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SKERRY_SIMD_PAIR_BLOCKS_INL_H
#undef SKERRY_SIMD_PAIR_BLOCKS_INL_H
#else
#define SKERRY_SIMD_PAIR_BLOCKS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <utility>

#include "simd/convert-inl.h"
#include "simd/gemm.h"
#include "simd/register_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::simd::HWY_NAMESPACE {

/// The rows of a register tile of pairs. With more, their pointers would spill.
inline constexpr int kBlockPairs = 6;

/// The depth of one bit mask.
inline constexpr int64_t kMaskDepth = 64;

/// How many rows ahead to prefetch, at least.
inline constexpr int64_t kLookahead = 16;

/// Narrow pairs take few cycles each, so more of them are needed to cover a miss to memory.
HWY_INLINE int64_t lookahead_for(int64_t depth, int64_t width) {
  return std::clamp<int64_t>(32768 / std::max<int64_t>(depth * width, 1), kLookahead,
                             4 * kLookahead);
}

template <class T>
HWY_INLINE void prefetch(const T* row, int64_t count) {
  for (int64_t i = 0; i < count; i += kLineBytes / sizeof(T)) {
    __builtin_prefetch(row + i);
    asm volatile("");  // GCC deletes a loop or a function that does nothing but prefetch.
  }
}

/// Makes the compiler work out addresses from `value` here. Left alone it does so before the loops,
/// runs out of registers, and spills into the multipliers' time.
template <class T>
HWY_INLINE T* opaque(T* value) {
  asm volatile("" : "+r"(value) : : "memory");
  return value;
}

/// Not Max, which would drop a NaN.
template <class Vector>
HWY_INLINE Vector zero_below(Vector value, Vector least) {
  return hn::IfThenZeroElse(hn::Lt(value, least), value);
}

/// A row for each pair to prefetch. It is in bytes, as the rows may be halves yet to be widened.
struct LaterRows {
  template <class T>
  static LaterRows of(const T* data, int64_t stride, const int32_t* list) {
    return {reinterpret_cast<const char*>(data), stride * int64_t{sizeof(T)}, sizeof(T), list};
  }

  const char* data;
  int64_t stride;
  int64_t element_size;
  const int32_t* list;
};

/// sums[slots[p]] += a[list[p]] × b, for a depth of at least 1.
template <class Sum, class Math = Fma<Sum>>
struct PairList {
  const typename Math::Factor* a;
  int64_t stride;
  const int32_t* list;
  LaterRows later;
  const uint16_t* slots;
  int64_t depth;
  const Sum* b;
  int64_t b_stride;
  Sum* sums;
  int64_t width;
};

/// The products of `kRows` pairs, for `kVectors` from `column` on.
template <int kRows, int kVectors, class Sum, class Math>
HWY_INLINE void multiply_block(const PairList<Sum, Math>& pairs, int64_t pair, int64_t column,
                               RegisterTile<Sum, kRows, kVectors, Math>& tile) {
  using Factor = typename Math::Factor;
  const int32_t* list = opaque(pairs.list + pair);
  const Factor* rows[kRows];
  SKERRY_UNROLL
  for (int row = 0; row < kRows; ++row) rows[row] = pairs.a + list[row] * pairs.stride;
  const Sum* b = pairs.b + column;
  const int64_t b_stride = pairs.b_stride;
  const int64_t depth = pairs.depth;
  int64_t k = 0;
  int64_t next_line = column == 0 ? 0 : -1;  // Later columns find the rows in the cache.
  do {
    // A line of each row at a time: prefetches in a burst would stall the loads.
    if (k == next_line) [[unlikely]] {
      next_line += kLineBytes / sizeof(Factor);
      const int32_t* later = opaque(pairs.later.list + pair);
      const char* line = opaque(pairs.later.data + k * pairs.later.element_size);
      SKERRY_UNROLL
      for (int row = 0; row < kRows; ++row)
        __builtin_prefetch(line + later[row] * pairs.later.stride);
    }
    tile.step(rows, k, b);
    b += b_stride;
    k += Math::kDepth;
  } while (k < depth);
}

/// The pairs from `begin` to `end`, which are whole blocks.
template <class Sum, class Math, int kRows, int kVectors>
HWY_NOINLINE void add_blocks(const PairList<Sum, Math>& pairs, int64_t begin, int64_t end,
                             int64_t column) {
  for (int64_t pair = begin; pair < end; pair += kRows) {
    RegisterTile<Sum, kRows, kVectors, Math> tile;
    multiply_block(pairs, pair, column, tile);
    const uint16_t* slots = opaque(pairs.slots + pair);
    Sum* places[kRows];
    Sum* const sums = pairs.sums + column;
    const int64_t width = pairs.width;
    SKERRY_UNROLL
    for (int row = 0; row < kRows; ++row) places[row] = opaque(sums + slots[row] * width);
    SKERRY_UNROLL
    for (int row = 0; row < kRows; ++row) tile.add_row_to(row, places[row]);
  }
}

/// The same if pair p has the last terms of row p, which then goes from the registers to the
/// output. That needs whole lines of columns, and no residual. It leaves the sums at 0.
template <class Sum, int kVectors>
HWY_NOINLINE void finish_blocks(const PairList<Sum>& pairs, const Finish<Sum>& given, int64_t count,
                                int64_t column) {
  constexpr int64_t kRowsAhead = 8 * kBlockPairs / kVectors;
  const SumTag<Sum> d;
  for (int64_t pair = 0; pair < count; pair += kBlockPairs) {
    RegisterTile<Sum, kBlockPairs, kVectors> tile;
    multiply_block(pairs, pair, column, tile);
    const Finish<Sum> finish = *opaque(&given);
    const int64_t ahead = std::min(kRowsAhead, finish.rows - kBlockPairs - pair);
    const auto least = hn::Set(d, finish.relu ? 0 : -INFINITY);
    const int64_t width = pairs.width;
    Sum* sums = pairs.sums + pair * width + column;
    SKERRY_UNROLL
    for (int row = 0; row < kBlockPairs; ++row, sums += width) {
      Sum* out = finish.out.at(pair + row) + column;
      prefetch(finish.out.at(pair + row + ahead) + column, kVectors * kLanes<Sum>);
      SKERRY_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const int64_t i = v * kLanes<Sum>;
        const auto value = hn::MulAdd(hn::Add(hn::Load(d, sums + i), tile.sums[row * kVectors + v]),
                                      hn::LoadU(d, finish.scale + column + i),
                                      hn::LoadU(d, finish.shift + column + i));
        hn::Store(hn::Zero(d), d, sums + i);
        hn::StoreU(zero_below(value, least), d, out + i);
      }
    }
  }
}

template <class Sum, class Math>
void add_pairs(const PairList<Sum, Math>& pairs, int64_t count) {
  const int64_t whole = count - count % kBlockPairs;
  with_widest_tile<Sum>(pairs.width, [&]<int kVectors>() {
    static constexpr std::array kTails{
        &add_blocks<Sum, Math, 1, kVectors>, &add_blocks<Sum, Math, 2, kVectors>,
        &add_blocks<Sum, Math, 3, kVectors>, &add_blocks<Sum, Math, 4, kVectors>,
        &add_blocks<Sum, Math, 5, kVectors>};
    static_assert(kTails.size() == kBlockPairs - 1);
    for (int64_t column = 0; column < pairs.width; column += kVectors * kLanes<Sum>) {
      add_blocks<Sum, Math, kBlockPairs, kVectors>(pairs, 0, whole, column);
      if (whole < count) kTails[count - whole - 1](pairs, whole, count, column);
    }
  });
}

/// `count` is whole blocks.
template <class Sum>
void finish_pairs(const PairList<Sum>& pairs, const Finish<Sum>& finish, int64_t count) {
  with_widest_tile<Sum>(pairs.width, [&]<int kVectors>() {
    for (int64_t column = 0; column < pairs.width; column += kVectors * kLanes<Sum>) {
      finish_blocks<Sum, kVectors>(pairs, finish, count, column);
    }
  });
}

/// A bit for each of `count` factors that is not 0. They are whole lines, and fit one mask.
HWY_INLINE uint64_t find_nonzeros(const float* factors, int64_t count) {
  const SumTag<float> d;
  uint64_t bits = 0;
  SKERRY_UNROLL
  for (int64_t k = 0; k < kMaskDepth; k += kLanes<float>) {
    if (k % kLine<float> == 0 && k >= count) break;
    uint64_t some = 0;
    // Not Ne, which is false for a NaN.
    hn::StoreMaskBits(d, hn::Not(hn::Eq(hn::LoadU(d, factors + k), hn::Zero(d))),
                      reinterpret_cast<uint8_t*>(&some));
    bits |= some << k;
  }
  return bits;
}

/// `add_pairs` for a width of `kVectors`, without the factors that are 0. If `b` is finite, they
/// would change no bit. Each product loads its own vector of `b`, so it is the slower for the rest.
template <int kVectors>
HWY_NOINLINE void add_nonzeros(const PairList<float>& given, int64_t count) {
  constexpr int64_t kWidth = kVectors * kLanes<float>;
  const SumTag<float> d;
  const PairList<float> pairs = given;
  // A pair ahead, so that the end of the inner loop is known long before its products are done.
  const float* next = pairs.a + pairs.list[0] * pairs.stride;
  uint64_t next_bits = find_nonzeros(next, pairs.depth);
  for (int64_t pair = 0; pair < count; ++pair) {
    const float* factors =
        std::exchange(next, pairs.a + pairs.list[std::min(pair + 1, count - 1)] * pairs.stride);
    uint64_t bits = std::exchange(next_bits, find_nonzeros(next, pairs.depth));
    prefetch(pairs.a + pairs.later.list[pair] * pairs.stride, pairs.depth);
    // The next block of `b` will be read in no order, which the processor cannot foresee.
    if (pair < pairs.depth * kWidth / (4 * kLine<float>)) {
      const float* later = pairs.b + pairs.depth * kWidth + pair * 4 * kLine<float>;
      for (int line = 0; line < 4; ++line) __builtin_prefetch(later + line * kLine<float>, 0, 2);
    }
    RegisterTile<float, 1, kVectors> tile;
    for (; bits != 0; bits &= bits - 1) {
      const uint64_t k = std::countr_zero(bits);
      const float* b = pairs.b + k * kWidth;
      asm("" : "+r"(b));  // Or the compiler computes an address for each vector.
      const auto factor = hn::Set(d, factors[k]);
      SKERRY_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        tile.sums[v] = hn::MulAdd(factor, hn::Load(d, b + v * kLanes<float>), tile.sums[v]);
      }
    }
    tile.add_row_to(0, pairs.sums + pairs.slots[pair] * kWidth);
  }
}

}  // namespace skerry::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
