// Attention with narrow heads. Queries lie across the lanes, and keys and values are broadcast, so
// nothing is summed across a vector and no width is padded.
//
// The exponential costs as much as the products here, so the usual running maximum is left out:
// weights are 2^score as it is. If a query's sum shows that this left float32's range, its block is
// done again, less each query's greatest score.
#include "ops/points/patch_attention.h"

#include <algorithm>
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

/// One head of one patch. A block's arrays are [..., kQueries].
struct Head {
  /// The last key is stored in whole vectors too.
  static int64_t room_for(int64_t keys, int64_t width) {
    return round_up(keys * width, kLanes) + kLanes;
  }

  static int64_t floats_for(int64_t keys, int64_t width) {
    return 2 * room_for(keys, width) + (2 * width + kKeys + 2) * kQueries;
  }

  Head(float* scratch, int64_t key_count, int64_t head_width)
      : count(key_count),
        width(head_width),
        keys(scratch),
        values(keys + room_for(count, width)),
        queries(values + room_for(count, width)),
        sums(queries + width * kQueries),
        totals(sums + width * kQueries),
        tops(totals + kQueries),
        weights(tops + kQueries) {}

  int64_t count;
  int64_t width;
  float* keys;    // [count, width]
  float* values;  // The same.
  float* queries;
  float* sums;  // Of weights times values.
  float* totals;
  float* tops;
  float* weights;
};

enum class Pass : uint8_t { kPlain, kFindTops, kLessTops };

/// Sums over `depth` steps, of `kTileRows` broadcast factors times a block's vectors.
template <int kTileRows>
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
        tile[row][v] = hn::MulAdd(factor, columns[v], tile[row][v]);
    }
    a += step;
    b += kQueries;
  } while (b != end);
}

template <Pass kPass>
struct Weigh {
  template <int kTileRows, int /*kVectors*/>
  static HWY_INLINE void run(int64_t key, const Head& head, int64_t first) {
    const Tag d;
    Vector tile[kTileRows][kVectors];
    multiply(head.keys + (first + key) * head.width, head.width, 1, head.queries, head.width, tile);
    SKERRY_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      Vector own = kPass == Pass::kPlain ? hn::Zero(d) : hn::Load(d, head.tops + v * kLanes);
      Vector total = hn::Zero(d);
      SKERRY_UNROLL
      for (int row = 0; row < kTileRows; ++row) {
        if constexpr (kPass == Pass::kFindTops) {
          own = hn::Max(own, tile[row][v]);
        } else {
          const Vector weight =
              power_of_two(kPass == Pass::kPlain ? tile[row][v] : hn::Sub(tile[row][v], own));
          hn::Store(weight, d, head.weights + (key + row) * kQueries + v * kLanes);
          total = row == 0 ? weight : hn::Add(total, weight);
        }
      }
      float* const place = (kPass == Pass::kFindTops ? head.tops : head.totals) + v * kLanes;
      hn::Store(kPass == Pass::kFindTops ? own : hn::Add(hn::Load(d, place), total), d, place);
    }
  }
};

struct AddValues {
  template <int kTileRows, int /*kVectors*/>
  static HWY_INLINE void run(int64_t channel, const Head& head, int64_t first, int64_t count) {
    const Tag d;
    Vector tile[kTileRows][kVectors];
    multiply(head.values + first * head.width + channel, 1, head.width, head.weights, count, tile);
    SKERRY_UNROLL
    for (int i = 0; i < kTileRows * kVectors; ++i) {
      float* const place = head.sums + channel * kQueries + i * kLanes;
      hn::Store(hn::Add(hn::Load(d, place), tile[i / kVectors][i % kVectors]), d, place);
    }
  }
};

HWY_NOINLINE void add_values(const Head& given, int64_t first, int64_t count) {
  const Head head = given;  // A copy, which the stores are known to leave alone.
  simd::cover_rows<AddValues, kVectors, kRows>(0, head.width, head, first, count);
}

template <Pass kPass>
HWY_NOINLINE void pass_over_keys(const Head& given) {
  const Head head = given;
  std::fill_n(head.sums, (head.width + 1) * kQueries, 0);
  for (int64_t first = 0; first < head.count; first += kKeys) {
    const int64_t count = std::min(kKeys, head.count - first);
    // The rare passes take one key at a time, which keeps their code short.
    simd::cover_rows<Weigh<kPass>, kVectors, kPass == Pass::kPlain ? kRows : 1>(0, count, head,
                                                                                first);
    if (kPass != Pass::kFindTops) add_values(given, first, count);
  }
}

/// Leaves the results in `sums`.
void attend(const Head& head) {
  const Tag d;
  pass_over_keys<Pass::kPlain>(head);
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
    pass_over_keys<Pass::kFindTops>(head);
    pass_over_keys<Pass::kLessTops>(head);
  }
  for (int64_t i = 0; i < kQueries; i += kLanes) {
    const Vector factor = hn::Div(hn::Set(d, 1), hn::Load(d, head.totals + i));
    for (int64_t c = 0; c < head.width; ++c) {
      float* const place = head.sums + c * kQueries + i;
      hn::Store(hn::Mul(hn::Load(d, place), factor), d, place);
    }
  }
}

template <class T>
void attend_with_head(const PatchAttention& job, const Patch& patch, int64_t number,
                      float* scratch) {
  const int64_t channels = job.out.shape()[1];
  const Head head(scratch, patch.end - patch.first_key, channels / job.heads);
  const int32_t* const order = job.order.data<int32_t>();
  const T* const qkv = job.qkv.data<T>() + number * head.width;
  const int64_t stride = job.qkv.strides()[0];
  T* const out = job.out.mutable_data<T>() + number * head.width;
  const int64_t out_stride = job.out.strides()[0];
  for (int64_t key = 0; key < head.count; ++key) {
    const T* const later =
        qkv + order[std::min(patch.first_key + key + 16, patch.end - 1)] * stride;
    for (int64_t part = 0; part < 3; ++part) __builtin_prefetch(later + part * channels);
    const T* const row = qkv + order[patch.first_key + key] * stride;
    for (int64_t c = 0, at = key * head.width; c < head.width; c += kLanes) {
      const int64_t left = head.width - c;
      hn::StoreU(simd::load_wide(row + channels + c, left), Tag(), head.keys + at + c);
      hn::StoreU(simd::load_wide(row + 2 * channels + c, left), Tag(), head.values + at + c);
    }
  }
  const auto scale = static_cast<float>(job.scale * std::numbers::log2e);
  for (int64_t first = patch.first_query; first < patch.end; first += kQueries) {
    const int64_t count = std::min(kQueries, patch.end - first);
    for (int64_t i = 0; i < kQueries; ++i) {
      const int64_t row = order[first + std::min(i, count - 1)];
      __builtin_prefetch(out + row * out_stride, 1);
      for (int64_t c = 0; c < head.width; ++c)
        head.queries[c * kQueries + i] = scale * static_cast<float>(qkv[row * stride + c]);
    }
    attend(head);
    for (int64_t i = 0; i < count; ++i) {
      T* const row = out + order[first + i] * out_stride;
      for (int64_t c = 0; c < head.width; ++c) row[c] = T(head.sums[c * kQueries + i]);
    }
  }
}

void attend_to_all(const Context& context, const PatchAttention& job,
                   std::span<const Patch> patches) {
  int64_t most_keys = 0;
  for (const Patch& patch : patches) most_keys = std::max(most_keys, patch.end - patch.first_key);
  const int64_t each = round_up(Head::floats_for(most_keys, job.out.shape()[1] / job.heads), 16);
  const int64_t tasks = std::ssize(patches) * job.heads;
  const auto workers = static_cast<int>(std::min<int64_t>(get_num_threads(), tasks));
  Buffer<float> scratch(context, workers * each);
  const auto attend_with =
      job.qkv.dtype() == DType::kFloat32 ? attend_with_head<float> : attend_with_head<BFloat16>;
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
