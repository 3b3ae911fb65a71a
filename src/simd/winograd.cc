#include "simd/winograd.h"

#include "base/math.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/winograd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "simd/dots-inl.h"
#include "simd/pair_blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::simd::HWY_NAMESPACE {
namespace {

/// The interpolation's points, for vectors of `D`.
template <class D>
struct Points {
  using T = hn::TFromD<D>;
  using Vector = hn::Vec<D>;
  static constexpr bool kIsReal = std::is_floating_point_v<T>;
  static constexpr float a = kIsReal ? kNearPoint : 1;
  static constexpr float b = kIsReal ? kFarPoint : 2;

  static HWY_INLINE Vector times(float factor, Vector x) {
    return factor == 1 ? x : hn::Mul(hn::Set(D(), static_cast<T>(factor)), x);
  }

  static HWY_INLINE Vector plus(Vector sum, float factor, Vector x) {
    if constexpr (kIsReal) {
      return hn::MulAdd(hn::Set(D(), factor), x, sum);
    } else {
      return factor < 0 ? hn::Sub(sum, times(-factor, x)) : hn::Add(sum, times(factor, x));
    }
  }

  /// Bᵀ times a line of inputs.
  static HWY_INLINE void forward(Vector (&x)[kTileSpan]) {
    const Vector near_even = plus(x[4], -b * b, x[2]);
    const Vector near_odd = plus(x[3], -b * b, x[1]);
    const Vector far_even = plus(x[4], -a * a, x[2]);
    const Vector far_odd = plus(x[3], -a * a, x[1]);
    x[0] = plus(plus(x[4], -(a * a + b * b), x[2]), a * a * b * b, x[0]);
    x[5] = plus(plus(x[5], -(a * a + b * b), x[3]), a * a * b * b, x[1]);
    x[1] = plus(near_even, a, near_odd);
    x[2] = plus(near_even, -a, near_odd);
    x[3] = plus(far_even, b, far_odd);
    x[4] = plus(far_even, -b, far_odd);
  }

  /// Aᵀ times a line of sums, into its first four. The weights of codes lack a 4 at infinity.
  static HWY_INLINE void backward(Vector (&x)[kTileSpan]) {
    const Vector near_even = hn::Add(x[1], x[2]);
    const Vector near_odd = hn::Sub(x[1], x[2]);
    const Vector far_even = hn::Add(x[3], x[4]);
    const Vector far_odd = hn::Sub(x[3], x[4]);
    x[0] = hn::Add(hn::Add(x[0], near_even), far_even);
    x[1] = plus(times(a, near_odd), b, far_odd);
    x[2] = plus(times(a * a, near_even), b * b, far_even);
    x[3] = plus(plus(times(kIsReal ? 1 : 4, x[5]), a * a * a, near_odd), b * b * b, far_odd);
  }
};

/// One vector of channels. Calls `load(input)`, and `store(matrix, vector)`.
template <class D, class Load, class Store>
HWY_INLINE void transform_inputs(Load load, Store store) {
  hn::Vec<D> half[kTileSpan][kTileSpan];
  hn::Vec<D> line[kTileSpan];
  for (int x = 0; x < kTileSpan; ++x) {
    SKERRY_UNROLL
    for (int y = 0; y < kTileSpan; ++y) line[y] = load(y * kTileSpan + x);
    Points<D>::forward(line);
    SKERRY_UNROLL
    for (int y = 0; y < kTileSpan; ++y) half[y][x] = line[y];
  }
  for (int y = 0; y < kTileSpan; ++y) {
    SKERRY_UNROLL
    for (int x = 0; x < kTileSpan; ++x) line[x] = half[y][x];
    Points<D>::forward(line);
    SKERRY_UNROLL
    for (int x = 0; x < kTileSpan; ++x) store(y * kTileSpan + x, x, line[x]);
  }
}

/// One vector of columns. Calls `store(cell, vector)`.
template <class D, class Store>
HWY_INLINE void transform_sums(const hn::TFromD<D>* sums, int64_t width, Store store) {
  hn::Vec<D> half[kTileSide][kTileSpan];
  hn::Vec<D> line[kTileSpan];
  SKERRY_UNROLL
  for (int x = 0; x < kTileSpan; ++x) {
    SKERRY_UNROLL
    for (int y = 0; y < kTileSpan; ++y) line[y] = hn::Load(D(), sums + (y * kTileSpan + x) * width);
    Points<D>::backward(line);
    SKERRY_UNROLL
    for (int y = 0; y < kTileSide; ++y) half[y][x] = line[y];
  }
  for (int y = 0; y < kTileSide; ++y) {
    SKERRY_UNROLL
    for (int x = 0; x < kTileSpan; ++x) line[x] = half[y][x];
    Points<D>::backward(line);
    SKERRY_UNROLL
    for (int x = 0; x < kTileSide; ++x) store(y * kTileSide + x, line[x]);
  }
}

template <class T>
HWY_INLINE std::array<const T*, kTileInputs> rows_of(const TileInput<T>& input,
                                                     const TileSources& sources) {
  std::array<const T*, kTileInputs> rows;
  for (int i = 0; i < kTileInputs; ++i)
    rows[i] = sources[i] < 0 ? input.zeros : input.rows.data + sources[i] * input.rows.stride;
  return rows;
}

/// Transforms whole vectors of channels from where they lie, and the rest from a padded copy.
template <int64_t kStep, class T, class Transform>
HWY_INLINE void for_each_vector(const TileInput<T>& input, const TileSources& sources,
                                const TileSources& next, Transform transform) {
  const auto own = rows_of(input, sources);
  auto rows = own;
  const auto later = rows_of(input, next);
  T padded[kTileInputs][kStep];
  for (int64_t k = 0; k < round_up(input.depth, kWordsAtOnce); k += kStep) {
    int64_t at = k;
    if (k + kStep > input.depth) [[unlikely]] {
      for (int i = 0; i < kTileInputs; ++i) {
        std::fill(std::copy(own[i] + std::min(k, input.depth), own[i] + input.depth, padded[i]),
                  std::end(padded[i]), T{});
        rows[i] = padded[i];
      }
      at = 0;
    }
    transform(k, [&](int i) SKERRY_INLINE_LAMBDA {
      __builtin_prefetch(later[i] + k);
      return rows[i] + at;
    });
  }
}

template <class T>
bool transform_reals(const TileInput<T>& input, const TileSources& sources, const TileSources& next,
                     const TileFactors& given, int64_t tile) {
  const SumTag<float> d;
  const TileFactors factors = given;  // A copy, which the stores are known to leave alone.
  auto poison = hn::Zero(d);
  for_each_vector<kLanes<float>>(
      input, sources, next, [&](int64_t k, auto place_of) SKERRY_INLINE_LAMBDA {
        transform_inputs<SumTag<float>>(
            [&](int i) SKERRY_INLINE_LAMBDA { return load_wide(place_of(i)); },
            [&](int matrix, int x, SumVector<float> value) SKERRY_INLINE_LAMBDA {
              hn::Store(value, d, reinterpret_cast<float*>(factors.at(matrix, tile)) + k);
              // Each input of a line is in one of these.
              if (x <= 1 || x == kTileSpan - 1) poison = hn::Or(poison, hn::Sub(value, value));
            });
      });
  return hn::AllTrue(d, hn::Eq(poison, hn::Zero(d)));
}

template <class T>
void finish_reals(const float* sums, int64_t width, const TileTargets& targets,
                  const TileTargets& next, const Finish<T>& given) {
  const SumTag<float> d;
  const Finish<T> finish = given;
  const auto least = hn::Set(d, finish.relu ? 0 : -INFINITY);
  for (int64_t i = 0; i < finish.columns; i += kLanes<float>) {
    const auto scale = hn::LoadU(d, finish.scale + i);
    const auto shift = hn::LoadU(d, finish.shift + i);
    const int64_t left = finish.columns - i;
    transform_sums<SumTag<float>>(
        sums + i, width, [&](int cell, SumVector<float> sum) SKERRY_INLINE_LAMBDA {
          if (next[cell] >= 0)
            __builtin_prefetch(finish.out.data + next[cell] * finish.out.stride + i, 1);
          const int64_t row = targets[cell];
          if (row < 0) return;
          auto value = hn::MulAdd(sum, scale, shift);
          if (finish.residual.data != nullptr) {
            value = hn::Add(
                value, load_wide(finish.residual.data + row * finish.residual.stride + i, left));
          }
          store_narrow(zero_below(value, least), finish.out.data + row * finish.out.stride + i,
                       left);
        });
  }
}

/// While one of the 36 products is made, the operands of the next are fetched at an even pace.
template <class Sum, class Math, int kVectors>
HWY_NOINLINE void multiply_with(const TileProducts& given) {
  using Factor = typename Math::Factor;
  constexpr int64_t kColumns = kVectors * kLanes<Sum>;
  constexpr int64_t kFetches = std::max<int64_t>(kColumns / kLine<Sum>, 1);
  const TileProducts job = given;
  const int64_t matrix_bytes = job.words * job.width * int64_t{sizeof(Sum)};
  const int64_t groups = ceil_div(job.tiles, kTilesAtOnce);
  const int64_t rounds = groups * (job.width / kColumns) * (job.words / kWordsAtOnce);
  const int64_t b_pace = std::min(matrix_bytes / rounds + 1, kFetches * kLineBytes);
  const int64_t a_pace = std::min(job.tiles * job.factors.row_bytes / rounds + 1, 2 * kLineBytes);
  for (int matrix = 0; matrix < kTileInputs; ++matrix) {
    const std::byte* const own = job.b + matrix * matrix_bytes;
    auto later_b = reinterpret_cast<uintptr_t>(own) + matrix_bytes;
    auto later_a = reinterpret_cast<uintptr_t>(job.factors.at((matrix + 1) % kTileInputs, 0));
    for (int64_t column = 0; column < job.width; column += kColumns) {
      for (int64_t first = 0; first < job.tiles; first += kTilesAtOnce) {
        const Factor* rows[kTilesAtOnce];
        SKERRY_UNROLL
        for (int row = 0; row < kTilesAtOnce; ++row)
          rows[row] = reinterpret_cast<const Factor*>(job.factors.at(matrix, first + row));
        RegisterTile<Sum, kTilesAtOnce, kVectors, Math> tile;
        const Sum* b = reinterpret_cast<const Sum*>(own) + column;
        int64_t k = 0;
        do {
          // NOLINTBEGIN(performance-no-int-to-ptr): they may run past the end.
          SKERRY_UNROLL
          for (int i = 0; i < kFetches; ++i)
            __builtin_prefetch(reinterpret_cast<const void*>(later_b + i * kLineBytes), 0, 2);
          __builtin_prefetch(reinterpret_cast<const void*>(later_a), 0, 2);
          __builtin_prefetch(reinterpret_cast<const void*>(later_a + kLineBytes), 0, 2);
          // NOLINTEND(performance-no-int-to-ptr)
          later_b += b_pace;
          later_a += a_pace;
          SKERRY_UNROLL
          for (int i = 0; i < kWordsAtOnce; ++i, b += job.width)
            tile.step(rows, k + i * Math::kDepth, b);
          k += kWordsAtOnce * Math::kDepth;
        } while (k < job.words * Math::kDepth);
        Sum* out = reinterpret_cast<Sum*>(job.sums) + (first * kTileInputs + matrix) * job.width;
        SKERRY_UNROLL
        for (int row = 0; row < kTilesAtOnce; ++row, out += kTileInputs * job.width) {
          SKERRY_UNROLL
          for (int v = 0; v < kVectors; ++v)
            hn::Store(tile.sums[row * kVectors + v], SumTag<Sum>(), out + column + v * kLanes<Sum>);
        }
      }
    }
  }
}

template <class Sum, class Math>
void multiply_tiles(const TileProducts& job) {
  with_widest_tile<Sum>(job.width,
                        [&]<int kVectors>() { multiply_with<Sum, Math, kVectors>(job); });
}

template <class T>
WinogradKernels<T> real_kernels() {
  return {transform_reals<T>, multiply_tiles<float, Fma<float>>, finish_reals<T>};
}

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
/// The magnitudes in a line of Bᵀ add up to 10, so the results fit int16.
template <class Code>
void transform_codes(const TileInput<uint8_t>& input, const TileSources& sources,
                     const TileSources& next, const TileFactors& given, int64_t tile) {
  using Halves = hn::ScalableTag<int16_t>;
  const TileFactors factors = given;
  for_each_vector<2 * kLanes<float>>(
      input, sources, next, [&](int64_t k, auto place_of) SKERRY_INLINE_LAMBDA {
        transform_inputs<Halves>(
            [&](int i) SKERRY_INLINE_LAMBDA {
              const auto* const codes = reinterpret_cast<const Code*>(place_of(i));
              return hn::PromoteTo(Halves(), hn::LoadU(hn::Rebind<Code, Halves>(), codes));
            },
            [&](int matrix, int, hn::Vec<Halves> value) SKERRY_INLINE_LAMBDA {
              hn::Store(value, Halves(), reinterpret_cast<int16_t*>(factors.at(matrix, tile)) + k);
            });
      });
}

void recover_sums(const int32_t* sums, int64_t width, const TileTargets& targets, int32_t* out) {
  const SumTag<int32_t> d;
  const auto ninth = hn::Set(d, 954437177);  // 9 times this is 1, modulo 2^32.
  for (int64_t i = 0; i < width; i += kLanes<int32_t>) {
    int32_t* next = out + i;
    transform_sums<SumTag<int32_t>>(sums + i, width, [&](int cell, Words sum) SKERRY_INLINE_LAMBDA {
      hn::Store(hn::ShiftRight<6>(hn::Mul(sum, ninth)), d, next);
      next += targets[cell] >= 0 ? width : 0;
    });
  }
}

WinogradCodeKernels code_kernels(bool signed_codes) {
  static const bool has_dot = FourProducts::is_supported();
  return {signed_codes ? transform_codes<int8_t> : transform_codes<uint8_t>,
          has_dot ? multiply_tiles<int32_t, WordMath<FusedTwoProducts>>
                  : multiply_tiles<int32_t, WordMath<TwoProducts>>,
          recover_sums};
}
#else
WinogradCodeKernels code_kernels(bool /*signed_codes*/) { return {}; }
#endif

}  // namespace
}  // namespace skerry::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skerry::simd {

template <class T>
WinogradKernels<T> winograd_kernels() {
  return SKERRY_SIMD_DISPATCH(real_kernels<T>)();
}

template WinogradKernels<float> winograd_kernels();
template WinogradKernels<BFloat16> winograd_kernels();

WinogradCodeKernels winograd_code_kernels(bool signed_codes) {
  return SKERRY_SIMD_DISPATCH(code_kernels)(signed_codes);
}

}  // namespace skerry::simd
#endif
