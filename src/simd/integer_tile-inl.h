// The body of an `IntegerKernel`, for any instruction that adds a word's products to a sum.
#if defined(SKERRY_SIMD_INTEGER_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SKERRY_SIMD_INTEGER_TILE_INL_H
#undef SKERRY_SIMD_INTEGER_TILE_INL_H
#else
#define SKERRY_SIMD_INTEGER_TILE_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>
#include <type_traits>
#include <utility>

#include "simd/dots-inl.h"
#include "simd/integer_gemm.h"
#include "simd/pair_blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::simd::HWY_NAMESPACE {

template <class Instruction, class Code>
struct IntegerMath : WordMath<Instruction> {
  using Factor = typename Instruction::Factor;
  using WordMath<Instruction>::kDepth;

  /// A byte of the other sign becomes a factor when its top bit is flipped.
  static constexpr int kCodeShift =
      kDepth == 2 ? 0 : std::numeric_limits<Factor>::min() - std::numeric_limits<Code>::min();

  static void prepare(const std::byte* codes, int64_t count, std::byte* factors) {
    const Code* HWY_RESTRICT from = reinterpret_cast<const Code*>(codes);
    Factor* HWY_RESTRICT to = reinterpret_cast<Factor*>(factors);
    for (int64_t i = 0; i < count; ++i) to[i] = static_cast<Factor>(from[i] + kCodeShift);
  }
};

template <class T>
HWY_INLINE SumVector<float> load_value(const T* from, int64_t count) {
  if constexpr (std::is_same_v<T, float>) {
    return load_wide(from, count);
  } else {
    T padded[kLanes<float>] = {};
    if (count < kLanes<float>) from = std::copy_n(from, count, padded) - count;
    const auto codes = hn::LoadU(hn::Rebind<T, SumTag<float>>(), from);
    return hn::ConvertTo(SumTag<float>(), hn::PromoteTo(SumTag<int32_t>(), codes));
  }
}

/// `to_code` of each lane. Returns whether `fits_code` holds for all.
template <class Code>
HWY_INLINE bool store_codes(SumVector<float> value, Code* to, int64_t count) {
  const SumTag<float> d;
  const hn::Rebind<Code, SumTag<float>> codes;
  const auto highest = hn::Set(d, kHighestCode<Code>);
  const auto lowered = hn::IfThenElse(hn::Lt(value, highest), value, highest);
  // As in `nearest`. The sum's lowest byte is the code, which spares a conversion and a packing.
  const auto sum = hn::Add(hn::Max(lowered, hn::Set(d, kLowestCode<Code>)), hn::Set(d, 0x1.8p23F));
  const auto words = hn::BitCast(hn::RebindToUnsigned<SumTag<float>>(), sum);
  const auto rounded =
      hn::BitCast(codes, hn::TruncateTo(hn::RebindToUnsigned<decltype(codes)>(), words));
  if (count >= kLanes<float>) {
    hn::StoreU(rounded, codes, to);
  } else {
    Code padded[kLanes<float>];
    hn::StoreU(rounded, codes, padded);
    std::copy_n(padded, count, to);
  }
  auto fits = hn::Lt(value, hn::Set(d, kHighestCode<Code> + kCodeSlack));
  if constexpr (std::is_signed_v<Code>)
    fits = hn::And(fits, hn::Gt(value, hn::Set(d, kLowestCode<Code> - kCodeSlack)));
  return hn::AllTrue(d, fits);
}

/// Writes a row from column `i` on, and leaves its sums at 0. `Residual` is void if there is none.
/// It stops after a vector that did not fit its codes, puts that in `values`, and returns its
/// column. So the loop has no call, which would make it keep its constants in memory.
template <class Out, class Residual, bool kHasExtras>
HWY_INLINE int64_t finish_row(const IntegerTile& tile, int64_t row, int64_t i, float* values) {
  const SumTag<float> d;
  const SumTag<int32_t> words;
  const auto least = hn::Set(d, tile.relu ? 0 : -INFINITY);
  int32_t* const sums = tile.sums + row * tile.width;
  Out* const out = reinterpret_cast<Out*>(tile.out.rows.at(row));
  const Residual* residual = nullptr;
  if constexpr (!std::is_void_v<Residual>)
    residual = reinterpret_cast<const Residual*>(tile.residual.rows.at(row));
  const auto plus_extra = [&](SumVector<float> terms, int64_t part) SKERRY_INLINE_LAMBDA {
    if constexpr (!kHasExtras) return terms;
    return hn::Add(terms, hn::LoadU(d, tile.extras + (2 * row + part) * tile.width + i));
  };
  const auto finish = [&](int64_t count) SKERRY_INLINE_LAMBDA {
    const auto sum = plus_extra(hn::ConvertTo(d, hn::Load(words, sums + i)), 0);
    hn::Store(hn::Zero(words), words, sums + i);
    auto value = hn::Add(hn::Mul(sum, hn::LoadU(d, tile.scale + i)), hn::LoadU(d, tile.shift + i));
    if constexpr (!std::is_void_v<Residual>) {
      value = hn::Add(value, hn::Mul(plus_extra(load_value(residual + i, count), 1),
                                     hn::LoadU(d, tile.residual_scale + i)));
    }
    value = zero_below(value, least);
    if constexpr (std::is_same_v<Out, float>) {
      store_narrow(value, out + i, count);
      return true;
    } else {
      value = hn::Mul(value, hn::LoadU(d, tile.out_factor + i));
      if (HWY_LIKELY(store_codes(value, out + i, count))) return true;
      hn::StoreU(value, d, values);
      return false;
    }
  };
  // Columns past the last have weights of 0, so their sums need no clearing.
  for (; i + kLanes<float> <= tile.columns; i += kLanes<float>) {
    if (!finish(kLanes<float>)) return i;
  }
  return i < tile.columns && !finish(tile.columns - i) ? i : tile.columns;
}

/// A strip of codes is a line of each row, which the processor does not fetch by itself.
inline constexpr int64_t kOutputLookahead = 32;

#if HWY_TARGET == HWY_AVX3
/// What most rows need: a whole line of unsigned codes, with no residual. Its constants stay in
/// registers. Stops at a row that has extras or does not fit, which it leaves as it was.
HWY_INLINE int64_t finish_whole_lines(const IntegerTile& tile, int64_t row) {
  const SumTag<float> d;
  const SumTag<int32_t> words;
  const auto least = hn::Set(d, tile.relu ? 0 : -INFINITY);
  const auto limit = hn::Set(d, kHighestCode<uint8_t> + kCodeSlack);
  const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  SumVector<float> scale[4];
  SumVector<float> shift[4];
  SumVector<float> factor[4];
  SKERRY_UNROLL
  for (int v = 0; v < 4; ++v) {
    scale[v] = hn::LoadU(d, tile.scale + v * kLanes<float>);
    shift[v] = hn::LoadU(d, tile.shift + v * kLanes<float>);
    factor[v] = hn::LoadU(d, tile.out_factor + v * kLanes<float>);
  }
  for (; row < tile.rows && !tile.has_extras[row]; ++row) {
    __builtin_prefetch(tile.out.rows.at(std::min(row + kOutputLookahead, tile.rows - 1)), 1);
    int32_t* const sums = tile.sums + row * tile.width;
    __mmask16 fits = 0xffff;
    __m512i codes[4];
    SKERRY_UNROLL
    for (int v = 0; v < 4; ++v) {
      const auto sum = hn::ConvertTo(d, hn::Load(words, sums + v * kLanes<float>));
      const auto value =
          hn::Mul(zero_below(hn::Add(hn::Mul(sum, scale[v]), shift[v]), least), factor[v]);
      fits = _mm512_mask_cmp_ps_mask(fits, value.raw, limit.raw, _CMP_LT_OQ);
      codes[v] = _mm512_maskz_cvtps_epi32(0xffff, value.raw);
    }
    if (HWY_UNLIKELY(fits != 0xffff)) break;
    SKERRY_UNROLL
    for (int v = 0; v < 4; ++v) hn::Store(hn::Zero(words), words, sums + v * kLanes<float>);
    const __m512i packed = _mm512_packus_epi16(_mm512_packs_epi32(codes[0], codes[1]),
                                               _mm512_packs_epi32(codes[2], codes[3]));
    _mm512_storeu_si512(tile.out.rows.at(row),
                        _mm512_maskz_permutexvar_epi32(0xffff, order, packed));
  }
  return row;
}
#endif

/// Finishes rows up to the first that has extras or does not fit, and returns it with its column.
template <class Out, class Residual>
HWY_NOINLINE std::pair<int64_t, int64_t> finish_plain_rows(const IntegerTile& given, int64_t row,
                                                           float* values) {
  const IntegerTile tile = given;  // A copy, which the stores are known to leave alone.
#if HWY_TARGET == HWY_AVX3
  if constexpr (std::is_same_v<Out, uint8_t> && std::is_void_v<Residual>) {
    if (tile.columns == 4 * kLanes<float>) row = finish_whole_lines(tile, row);
  }
#endif
  for (; row < tile.rows && !tile.has_extras[row]; ++row) {
    __builtin_prefetch(tile.out.rows.at(std::min(row + kOutputLookahead, tile.rows - 1)), 1);
    const int64_t column = finish_row<Out, Residual, false>(tile, row, 0, values);
    if (HWY_UNLIKELY(column < tile.columns)) return {row, column};
  }
  return {row, -1};
}

template <class Out, class Residual>
void finish_codes(const IntegerTile& tile) {
  float values[kLanes<float>];
  for (int64_t next = 0; next < tile.rows;) {
    auto [row, column] = finish_plain_rows<Out, Residual>(tile, next, values);
    if (row == tile.rows) return;
    const auto finish_from =
        tile.has_extras[row] ? finish_row<Out, Residual, true> : finish_row<Out, Residual, false>;
    if (column < 0) column = finish_from(tile, row, 0, values);
    for (; column < tile.columns; column = finish_from(tile, row, column + kLanes<float>, values)) {
      const auto count =
          static_cast<size_t>(std::min<int64_t>(kLanes<float>, tile.columns - column));
      tile.overflows(row, column, {values, count});
    }
    next = row + 1;
  }
}

inline void finish_tile(const IntegerTile& tile) {
  visit_dtype<uint8_t, int8_t, float>(tile.out.dtype, [&]<class Out>() {
    if (tile.residual.rows.data == nullptr) return finish_codes<Out, void>(tile);
    visit_dtype<uint8_t, int8_t, float>(
        tile.residual.dtype, [&]<class Residual>() { finish_codes<Out, Residual>(tile); });
  });
}

/// The pairs from `begin` to `end`, which are whole blocks, times the matrix at `b`. It is a
/// quarter of a float32 one and stays in the L1 cache, so a block's addresses serve all of its
/// columns.
template <class Math, int kRows, int kVectors>
HWY_NOINLINE void add_code_blocks(const IntegerTile& tile, const int32_t* b, int64_t begin,
                                  int64_t end, int64_t lookahead) {
  using Factor = typename Math::Factor;
  const int64_t width = tile.width;
  const int64_t depth = tile.depth;
  for (int64_t pair = begin; pair < end; pair += kRows) {
    const Factor* rows[kRows];
    int32_t* places[kRows];
    const Rows<std::byte> a = opaque(&tile)->a;
    SKERRY_UNROLL
    for (int row = 0; row < kRows; ++row) {
      rows[row] = reinterpret_cast<const Factor*>(a.data + a.list[pair + row] * a.stride);
      places[row] = tile.sums + tile.slots[pair + row] * width;
      __builtin_prefetch(a.data + a.list[pair + row + lookahead] * a.stride);
    }
    int64_t column = 0;
    do {
      RegisterTile<int32_t, kRows, kVectors, Math> sums;
      const int32_t* factors = b + column;
      if constexpr (Math::kCodeShift != 0) sums.start_from(factors - width);
      int64_t k = 0;
      do {
        sums.step(rows, k, factors);
        factors += width;
        k += Math::kDepth;
      } while (k < depth);
      SKERRY_UNROLL
      for (int row = 0; row < kRows; ++row) sums.add_row_to(row, opaque(places)[row] + column);
      column += kVectors * kLanes<int32_t>;
    } while (column < width);
  }
}

template <int kTerms>
void add_excess(std::span<const Excess> row, const int32_t* b, int64_t width, float* sums) {
  constexpr int kBits = 32 / kTerms;
  const SumTag<float> d;
  for (int64_t i = 0; i < width; i += kLanes<float>) {
    auto sum = hn::LoadU(d, sums + i);
    for (const Excess& excess : row) {
      const auto k = static_cast<uint32_t>(excess.column);
      const Words word = hn::LoadU(SumTag<int32_t>(), b + k / kTerms * width + i);
      const int above = static_cast<int>(kTerms - 1 - k % kTerms) * kBits;
      const Words weight = hn::ShiftRight<32 - kBits>(hn::ShiftLeftSame(word, above));
      sum = hn::Add(sum, hn::Mul(hn::ConvertTo(d, weight), hn::Set(d, excess.amount)));
    }
    hn::StoreU(sum, d, sums + i);
  }
}

template <class Math>
void multiply_codes(const IntegerTile& tile) {
  constexpr bool kIsTight = kRegisters == 16 && requires { Math::kNeedsSpareRegisters; };
  constexpr int kRows = kIsTight ? kBlockPairs - 1 : kBlockPairs;
  with_widest_tile<int32_t>(tile.width, [&]<int kVectors>() {
    static constexpr std::array kTails{
        &add_code_blocks<Math, 1, kVectors>, &add_code_blocks<Math, 2, kVectors>,
        &add_code_blocks<Math, 3, kVectors>, &add_code_blocks<Math, 4, kVectors>,
        &add_code_blocks<Math, 5, kVectors>};
    const int32_t* b = tile.b;
    for (int64_t group = 0; group < tile.groups; ++group) {
      if (Math::kCodeShift != 0) b += tile.width;
      const int64_t begin = tile.starts[group];
      const int64_t end = tile.starts[group + 1];
      const int64_t whole = end - (end - begin) % kRows;
      const int64_t lookahead = std::min(kLookahead, tile.list_size - end);
      add_code_blocks<Math, kRows, kVectors>(tile, b, begin, whole, lookahead);
      if (whole < end) kTails[end - whole - 1](tile, b, whole, end, lookahead);
      b += tile.depth / Math::kDepth * tile.width;
    }
  });
}

template <class Instruction>
IntegerKernel kernel_with(bool signed_codes) {
  const auto for_code = []<class Code>(Code) {
    using Math = IntegerMath<Instruction, Code>;
    using Factor = typename Math::Factor;
    // Widened codes are alike whatever their sign was, and so share their loops.
    using Loops = std::conditional_t<Math::kDepth == 2, IntegerMath<Instruction, int8_t>, Math>;
    return IntegerKernel{multiply_codes<Loops>,
                         finish_tile,
                         std::is_same_v<Factor, Code> ? nullptr : &Math::prepare,
                         add_excess<Math::kDepth>,
                         Math::kDepth,
                         Math::kCodeShift};
  };
  return signed_codes ? for_code(int8_t{}) : for_code(uint8_t{});
}

}  // namespace skerry::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
