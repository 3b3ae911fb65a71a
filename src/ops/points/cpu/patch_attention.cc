// Attention with narrow heads. Queries lie across the lanes, and keys and values are broadcast, so
// nothing is summed across a vector and no width is padded.
//
// The exponential costs as much as the products here, so the usual running maximum is left out:
// weights are 2^score as it is. If a query's sum shows that this left float32's range, its block is
// done again, less each query's greatest score.
#include "ops/points/patch_attention.h"

#include <algorithm>
#include <cstring>
#include <numbers>

#include "base/math.h"
#include "base/visit_dtype.h"
#include "simd/targets.h"
#include "skerry/runtime/buffer.h"
#include "skerry/runtime/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/points/cpu/patch_attention.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "simd/register_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::points::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
namespace simd = skerry::simd::HWY_NAMESPACE;

using Tag = simd::SumTag<float>;
using Vector = hn::Vec<Tag>;

constexpr int64_t kLanes = simd::kLanes<float>;
constexpr int kVectors = 3;
constexpr int kRows = simd::kRegisters / 4;
constexpr int64_t kQueries = kVectors * kLanes;  // Of a block.
constexpr int64_t kKeys = 64;                    // Whose weights are in the L1 cache at once.

// Lower weights would be subnormal, and slow. Sums within these limits have lost nothing.
constexpr float kLeastPower = -120;
constexpr float kLeastSum = 0x1p-60F;
constexpr float kGreatestSum = 0x1p60F;

/// 2^x, within 2e-7. It keeps a NaN, and is at least 2^127 from there on.
HWY_INLINE Vector power_of_two(Vector given) {
  const Tag d;
  const Vector least = hn::Set(d, kLeastPower);
#if HWY_TARGET == HWY_AVX3
  const Vector x = hn::Max(least, given);
  const Vector part{_mm512_reduce_ps(x.raw, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)};
#else
  const Vector most = hn::Set(d, 127);
  const Vector x =
      hn::IfThenElse(hn::Lt(given, least), least, hn::IfThenElse(hn::Gt(given, most), most, given));
  const Vector whole = hn::Floor(x);
  const Vector part = hn::Sub(x, whole);
#endif
  // The minimax fit from 0 to 1.
  Vector power = hn::Set(d, 1.8775767e-3F);
  SKERRY_UNROLL
  for (const float term :
       {8.9893397e-3F, 5.5826318e-2F, 2.4015361e-1F, 6.9315308e-1F, 9.9999994e-1F})
    power = hn::MulAdd(power, part, hn::Set(d, term));
#if HWY_TARGET == HWY_AVX3
  return Vector{_mm512_maskz_scalef_ps(0xffff, power.raw, x.raw)};
#else
  const auto bits =
      hn::BitCast(hn::RebindToSigned<Tag>(), hn::Add(whole, hn::Set(d, 0x1p23F + 127)));
  return hn::Mul(power, hn::BitCast(d, hn::ShiftLeft<23>(bits)));
#endif
}

/// Products in float32. A word holds one factor.
struct InFloat32 : simd::Fma<float> {
  static HWY_INLINE Vector weight_of(Vector score) { return power_of_two(score); }

  /// A word for each lane, from those of consecutive steps.
  static HWY_INLINE Vector pack(const Vector (&steps)[1]) { return steps[0]; }

  static HWY_INLINE Vector add_to(Vector total, Vector words) { return hn::Add(total, words); }
};

#if HWY_TARGET == HWY_AVX3
/// A word holds the factors of two steps.
struct InBfloat16 : simd::Bfloat16Dot {
  /// 2^score, within 0.2%. The products take a subnormal for 0.
  static HWY_INLINE Vector weight_of(Vector score) {
    const Tag d;
    const Vector part{_mm512_reduce_ps(score.raw, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)};
    const Vector line = hn::MulAdd(part, hn::Set(d, 0.33718944F), hn::Set(d, 0.65763628F));
    const Vector power = hn::MulAdd(line, part, hn::Set(d, 1.0017247F));
    return Vector{_mm512_maskz_scalef_ps(0xffff, power.raw, score.raw)};
  }

  /// It cuts them short. Weights are divided by their own total, which takes out the bias.
  static HWY_INLINE Vector pack(const Vector (&steps)[2]) {
    const hn::RebindToUnsigned<Tag> words;
    const auto low = hn::ShiftRight<16>(hn::BitCast(words, steps[0]));
    const auto high = hn::BitCast(words, steps[1]);
    return hn::BitCast(Tag(), hn::OrAnd(low, high, hn::Set(words, 0xffff0000)));
  }

  static HWY_INLINE Vector add_to(Vector total, Vector words) {
    const auto ones = hn::Set(hn::RebindToUnsigned<Tag>(), 0x3f803f80);
    return mul_add(words, hn::BitCast(Tag(), ones), total);
  }
};
#endif

/// Rounded to the nearest factor.
template <class Math>
HWY_INLINE Vector as_factor(Vector value) {
  typename Math::Factor factors[kLanes];
  simd::store_narrow(value, factors);
  return simd::load_wide(factors);
}

/// One head of one patch, in words. A block's arrays are [..., kQueries].
struct Head {
  /// The last key is stored in whole vectors too.
  static int64_t room_for(int64_t keys, int64_t width) {
    return round_up((keys + 1) * width, kLanes) + kLanes;
  }

  static int64_t floats_for(int64_t keys, int64_t width) {
    return 2 * room_for(keys, width) + (3 * round_up(width, kLanes) + kKeys + 2) * kQueries;
  }

  Head(float* scratch, int64_t key_count, int64_t head_width, int64_t steps_in_word)
      : count(key_count),
        width(head_width),
        depth(ceil_div(width, steps_in_word)),
        padded(round_up(width, kLanes)),
        keys(scratch),
        values(keys + room_for(count, width)),
        rows(values + room_for(count, width)),
        queries(rows + padded * kQueries),
        sums(queries + padded * kQueries),
        totals(sums + width * kQueries),
        tops(totals + kQueries),
        weights(tops + kQueries) {}

  int64_t count;
  int64_t width;
  int64_t depth;  // The words of a key.
  int64_t padded;
  float* keys;    // [count, depth]
  float* values;  // [the words of `count` steps, width]
  float* rows;    // [kQueries, padded], on their way in or out.
  float* queries;
  float* sums;  // Of weights times values.
  float* totals;
  float* tops;
  float* weights;
};

enum class Pass : uint8_t { kPlain, kFindTops, kLessTops };

/// Sums over `depth` words, of `kTileRows` broadcast ones times a block's vectors.
template <class Math, int kTileRows>
HWY_INLINE void multiply(const float* a, int64_t row_stride, int64_t step, const float* b,
                         int64_t depth, Vector (&tile)[kTileRows][kVectors]) {
  const Tag d;
  SKERRY_UNROLL
  for (int i = 0; i < kTileRows * kVectors; ++i) tile[i / kVectors][i % kVectors] = hn::Zero(d);
  const float* const end = b + depth * kQueries;
  do {
    Vector columns[kVectors];
    SKERRY_UNROLL
    for (int v = 0; v < kVectors; ++v) columns[v] = hn::Load(d, b + v * kLanes);
    SKERRY_UNROLL
    for (int row = 0; row < kTileRows; ++row) {
      const Vector factor = hn::Set(d, a[row * row_stride]);
      SKERRY_UNROLL
      for (int v = 0; v < kVectors; ++v)
        tile[row][v] = Math::mul_add(factor, columns[v], tile[row][v]);
    }
    a += step;
    b += kQueries;
  } while (b != end);
}

template <class Math, Pass kPass>
struct Weigh {
  template <int kTileRows, int /*kVectors*/>
  static HWY_INLINE void run(int64_t key, const Head& head, int64_t first) {
    const Tag d;
    Vector tile[kTileRows][kVectors];
    multiply<Math>(head.keys + (first + key) * head.depth, head.depth, 1, head.queries, head.depth,
                   tile);
    float* const weights = head.weights + key / Math::kDepth * kQueries;
    SKERRY_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      Vector top = kPass == Pass::kPlain ? hn::Zero(d) : hn::Load(d, head.tops + v * kLanes);
      if constexpr (kPass == Pass::kFindTops) {
        for (int row = 0; row < kTileRows; ++row) top = hn::Max(top, tile[row][v]);
        hn::Store(top, d, head.tops + v * kLanes);
      } else {
        const auto weight_at = [&](int row) SKERRY_INLINE_LAMBDA {
          if (row >= kTileRows) return hn::Zero(d);
          return Math::weight_of(kPass == Pass::kPlain ? tile[row][v] : hn::Sub(tile[row][v], top));
        };
        Vector total = hn::Zero(d);
        SKERRY_UNROLL
        for (int row = 0; row < kTileRows; row += Math::kDepth) {
          Vector steps[Math::kDepth];
          SKERRY_UNROLL
          for (int i = 0; i < Math::kDepth; ++i) steps[i] = weight_at(row + i);
          const Vector words = Math::pack(steps);
          hn::Store(words, d, weights + row / Math::kDepth * kQueries + v * kLanes);
          total = Math::add_to(total, words);
        }
        float* const place = head.totals + v * kLanes;
        hn::Store(hn::Add(hn::Load(d, place), total), d, place);
      }
    }
  }
};

template <class Math>
struct AddValues {
  template <int kTileRows, int /*kVectors*/>
  static HWY_INLINE void run(int64_t channel, const Head& head, int64_t first, int64_t count) {
    const Tag d;
    Vector tile[kTileRows][kVectors];
    multiply<Math>(head.values + first / Math::kDepth * head.width + channel, 1, head.width,
                   head.weights, ceil_div(count, Math::kDepth), tile);
    SKERRY_UNROLL
    for (int i = 0; i < kTileRows * kVectors; ++i) {
      float* const place = head.sums + channel * kQueries + i * kLanes;
      hn::Store(hn::Add(hn::Load(d, place), tile[i / kVectors][i % kVectors]), d, place);
    }
  }
};

template <class Math>
HWY_NOINLINE void add_values(const Head& given, int64_t first, int64_t count) {
  const Head head = given;  // A copy, which the stores are known to leave alone.
  int64_t channel = 0;
  // A last tile of few rows would wait for its own sums.
  for (; channel + kRows <= head.width && head.width - channel != kRows + 2; channel += kRows)
    AddValues<Math>::template run<kRows, kVectors>(channel, head, first, count);
  simd::cover_rows<AddValues<Math>, kVectors, kRows * 3 / 4>(channel, head.width, head, first,
                                                             count);
}

template <class Math, Pass kPass>
HWY_NOINLINE void pass_over_keys(const Head& given) {
  const Head head = given;
  std::fill_n(head.sums, (head.width + 1) * kQueries, 0);
  for (int64_t first = 0; first < head.count; first += kKeys) {
    const int64_t count = std::min(kKeys, head.count - first);
    // The rare passes take one word at a time, which keeps their code short.
    constexpr int kAtOnce = kPass == Pass::kPlain ? kRows : Math::kDepth;
    simd::cover_rows<Weigh<Math, kPass>, kVectors, kAtOnce>(0, count, head, first);
    if (kPass != Pass::kFindTops) add_values<Math>(given, first, count);
  }
}

/// Leaves the results in `sums`.
template <class Math>
void attend(const Head& head) {
  const Tag d;
  pass_over_keys<Math, Pass::kPlain>(head);
  bool is_sound = true;
  for (int64_t i = 0; i < kQueries; i += kLanes) {
    const Vector total = hn::Load(d, head.totals + i);
    auto fits =
        hn::And(hn::Gt(total, hn::Set(d, kLeastSum)), hn::Lt(total, hn::Set(d, kGreatestSum)));
    for (int64_t c = 0; c < head.width; ++c)
      fits = hn::And(fits, hn::IsFinite(hn::Load(d, head.sums + c * kQueries + i)));
    is_sound &= hn::AllTrue(d, fits);
  }
  if (!is_sound) {
    std::fill_n(head.tops, kQueries, -INFINITY);
    pass_over_keys<Math, Pass::kFindTops>(head);
    pass_over_keys<Math, Pass::kLessTops>(head);
  }
  for (int64_t i = 0; i < kQueries; i += kLanes) {
    const Vector factor = hn::Div(hn::Set(d, 1), hn::Load(d, head.totals + i));
    for (int64_t c = 0; c < head.width; ++c) {
      float* const place = head.sums + c * kQueries + i;
      hn::Store(hn::Mul(hn::Load(d, place), factor), d, place);
    }
  }
}

/// Writes whole vectors of factors, with zeros after the last.
template <class Math, class T>
HWY_INLINE void store_factors(const T* row, int64_t width, float scale, float* words) {
  for (int64_t c = 0; c < width; c += kLanes) {
    typename Math::Factor factors[kLanes];
    simd::store_narrow(hn::Mul(simd::load_wide(row + c, width - c), hn::Set(Tag(), scale)),
                       factors);
    std::memcpy(words + c / Math::kDepth, factors, sizeof(factors));
  }
}

/// One head's columns of a job's rows, by their places along the curve.
template <class T>
struct Columns {
  T* at(int64_t place) const { return data + order[place] * stride; }

  T* data;
  int64_t stride;
  const int32_t* order;
};

template <class Math, class T>
void load_keys(const Head& head, const Columns<const T>& qkv, int64_t channels,
               const Patch& patch) {
  for (int64_t key = 0; key < head.count; ++key) {
    const T* const later = qkv.at(std::min(patch.first_key + key + 16, patch.end - 1));
    for (int64_t part = 0; part < 3; ++part) __builtin_prefetch(later + part * channels);
    store_factors<Math>(qkv.at(patch.first_key + key) + channels, head.width, 1,
                        head.keys + key * head.depth);
  }
  for (int64_t key = 0; key < head.count; key += Math::kDepth) {
    for (int64_t c = 0; c < head.width; c += kLanes) {
      Vector steps[Math::kDepth];
      for (int64_t i = 0; i < Math::kDepth; ++i) {
        const T* const row = qkv.at(std::min(patch.first_key + key + i, patch.end - 1));
        steps[i] = as_factor<Math>(simd::load_wide(row + 2 * channels + c, head.width - c));
      }
      hn::StoreU(Math::pack(steps), Tag(), head.values + key / Math::kDepth * head.width + c);
    }
  }
}

template <class Math, class T>
void attend_with_head(const PatchAttention& job, const Patch& patch, int64_t number,
                      float* scratch) {
  const int64_t channels = job.out.shape()[1];
  const Head head(scratch, patch.end - patch.first_key, channels / job.heads, Math::kDepth);
  const int32_t* const order = job.order.data<int32_t>();
  const Columns<const T> qkv{job.qkv.data<T>() + number * head.width, job.qkv.strides()[0], order};
  const Columns<T> out{job.out.mutable_data<T>() + number * head.width, job.out.strides()[0],
                       order};
  load_keys<Math>(head, qkv, channels, patch);
  const auto scale = static_cast<float>(job.scale * std::numbers::log2e);
  for (int64_t first = patch.first_query; first < patch.end; first += kQueries) {
    const int64_t count = std::min(kQueries, patch.end - first);
    for (int64_t i = 0; i < kQueries; ++i) {
      const int64_t place = first + std::min(i, count - 1);
      __builtin_prefetch(out.at(place), 1);
      store_factors<Math>(qkv.at(place), head.width, scale, head.rows + i * head.padded);
    }
    for (int64_t c = 0; c < head.depth; ++c) {
      for (int64_t i = 0; i < kQueries; ++i)
        head.queries[c * kQueries + i] = head.rows[i * head.padded + c];
    }
    attend<Math>(head);
    for (int64_t c = 0; c < head.width; ++c) {
      for (int64_t i = 0; i < kQueries; ++i)
        head.rows[i * head.padded + c] = head.sums[c * kQueries + i];
    }
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t c = 0; c < head.width; c += kLanes) {
        simd::store_narrow(hn::Load(Tag(), head.rows + i * head.padded + c), out.at(first + i) + c,
                           head.width - c);
      }
    }
  }
}

template <class Math>
auto kernel_for(DType dtype) {
  return dtype == DType::kFloat32 ? attend_with_head<Math, float>
                                  : attend_with_head<Math, BFloat16>;
}

void attend_to_all(const Context& context, const PatchAttention& job,
                   std::span<const Patch> patches) {
  int64_t most_keys = 0;
  for (const Patch& patch : patches) most_keys = std::max(most_keys, patch.end - patch.first_key);
  const int64_t each = round_up(Head::floats_for(most_keys, job.out.shape()[1] / job.heads), 16);
  const int64_t tasks = std::ssize(patches) * job.heads;
  const auto workers = static_cast<int>(std::min<int64_t>(get_num_threads(), tasks));
  Buffer<float> scratch(context, workers * each);
  auto attend_with = kernel_for<InFloat32>(job.qkv.dtype());
#if HWY_TARGET == HWY_AVX3
  if (job.may_round && skerry::simd::gemm_kernels<BFloat16>().multiply_rows_in_twos != nullptr)
    attend_with = kernel_for<InBfloat16>(job.qkv.dtype());
#endif
  parallel_for(tasks, 1, workers, [&](int64_t task, int64_t, int worker) {
    attend_with(job, patches[task / job.heads], task % job.heads, scratch.data() + worker * each);
  });
}

}  // namespace
}  // namespace skerry::points::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skerry::points {

void attend_in_lanes(const Context& context, const PatchAttention& job,
                     std::span<const Patch> patches) {
  SKERRY_SIMD_DISPATCH(attend_to_all)(context, job, patches);
}

}  // namespace skerry::points
#endif
