// The innermost loop of every matrix product: a block of sums that stays in registers.
#if defined(SKERRY_SIMD_REGISTER_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SKERRY_SIMD_REGISTER_TILE_INL_H
#undef SKERRY_SIMD_REGISTER_TILE_INL_H
#else
#define SKERRY_SIMD_REGISTER_TILE_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "simd/convert-inl.h"
#include "simd/gemm.h"

// The sums stay in registers only if every loop over them is unrolled.
#define SKERRY_UNROLL _Pragma("GCC unroll 32")

// A call would spill them all.
#define SKERRY_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace skerry::simd::HWY_NAMESPACE {

inline constexpr int kRegisters = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 32 : 16;

/// The most vectors in a row of the tile.
inline constexpr int kMostVectors = kRegisters / 8;

/// Six rows hide the latency of an FMA and leave registers for the operands. Narrow tiles take
/// more.
template <int kVectors>
inline constexpr int kTileRows = kVectors == kMostVectors ? 6 : 8;

/// One step of depth is a fused multiply-add.
template <class Sum>
struct Fma {
  using Factor = Sum;
  static constexpr int64_t kDepth = 1;

  static HWY_INLINE SumVector<Sum> broadcast(const Sum* a) { return hn::Set(SumTag<Sum>(), *a); }

  static HWY_INLINE SumVector<Sum> mul_add(SumVector<Sum> a, SumVector<Sum> b, SumVector<Sum> sum) {
    return hn::MulAdd(a, b, sum);
  }
};

#if HWY_TARGET == HWY_AVX3
/// One step takes two bfloat16 factors in each lane. It is written as the instruction because
/// Highway 1.0.3 lacks it, and later releases have it only in a further target for every kernel.
struct Bfloat16Dot {
  using Factor = BFloat16;
  static constexpr int64_t kDepth = 2;

  static HWY_INLINE SumVector<float> broadcast(const BFloat16* a) {
    float both = 0;
    hwy::CopyBytes<sizeof(both)>(a, &both);
    return hn::Set(SumTag<float>(), both);
  }

  static HWY_INLINE SumVector<float> mul_add(SumVector<float> a, SumVector<float> b,
                                             SumVector<float> sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};
#endif

template <class Sum, int kRows, int kVectors, class Math = Fma<Sum>>
struct RegisterTile {
  using Factor = typename Math::Factor;

  // One row multiplies by `b` straight from memory, and more keep it in registers.
  static_assert((kRows == 1 ? 1 : kRows + 1) * kVectors < kRegisters);

  HWY_INLINE RegisterTile() {
    SKERRY_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) sums[i] = hn::Zero(SumTag<Sum>());
  }

  /// Sets each row's sums to the vectors at `from`.
  HWY_INLINE void start_from(const Sum* from) {
    SKERRY_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i)
      sums[i] = hn::LoadU(SumTag<Sum>(), from + i % kVectors * kLanes<Sum>);
  }

  /// One step of depth: each row's sums grow by a[row][index] times the vectors at `b`.
  HWY_INLINE void step(const Factor* const (&a)[kRows], int64_t index, const Sum* b) {
    const SumTag<Sum> d;
    SumVector<Sum> columns[kVectors];
    SKERRY_UNROLL
    for (int v = 0; v < kVectors; ++v) columns[v] = hn::LoadU(d, b + v * kLanes<Sum>);
    SKERRY_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const auto factor = Math::broadcast(a[row] + index);
      SKERRY_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sums[row * kVectors + v] = Math::mul_add(factor, columns[v], sums[row * kVectors + v]);
      }
    }
  }

  HWY_INLINE void add_row_to(int row, Sum* to) const {
    const SumTag<Sum> d;
    SKERRY_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      Sum* place = to + v * kLanes<Sum>;
      hn::Store(hn::Add(hn::Load(d, place), sums[row * kVectors + v]), d, place);
    }
  }

  SumVector<Sum> sums[kRows * kVectors];
};

/// Covers `count` rows with calls of `Block::run<rows, kVectors>(first row, args...)`: full tiles,
/// then halves, so that a short tail costs little and needs few instances.
template <class Block, int kVectors, int kRows = kTileRows<kVectors>, class... Args>
HWY_INLINE void cover_rows(int64_t row, int64_t end, const Args&... args) {
  for (; row + kRows <= end; row += kRows) Block::template run<kRows, kVectors>(row, args...);
  if constexpr (kRows > 1)
    cover_rows<Block, kVectors, (kRows > 4 ? 4 : kRows / 2)>(row, end, args...);
}

/// Calls `use.operator()<vectors>()` for the widest tile that divides `width`, which is whole
/// lines.
template <class Sum, int kVectors = kMostVectors, class Use>
HWY_INLINE void with_widest_tile(int64_t width, const Use& use) {
  if constexpr (kLine<Sum> % (kVectors * kLanes<Sum>) != 0) {
    if (width % (kVectors * kLanes<Sum>) != 0)
      return with_widest_tile<Sum, kVectors - 1>(width, use);
  }
  use.template operator()<kVectors>();
}

/// `cover_rows` with that tile.
template <class Block, class Sum, class... Args>
HWY_INLINE void cover(int64_t width, int64_t row, int64_t end, const Args&... args) {
  with_widest_tile<Sum>(width, [&]<int kVectors>() SKERRY_INLINE_LAMBDA {
    cover_rows<Block, kVectors>(row, end, args...);
  });
}

}  // namespace skerry::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
