// Queries lie across the lanes, and keys and values are broadcast, so
// nothing is summed across a vector and no width is padded.
//
// The exponential costs as much as the products here, so the usual running maximum is left out:
// weights are 2^score as it is. If a query's sum shows that this left float32's range, its block is
// done again, less each query's greatest score.
#include "ops/attention/cpu/patches.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <numbers>
#include <type_traits>

#include "base/math.h"
#include "base/visit_dtype.h"
#include "simd/targets.h"
#include "skerry/runtime/buffer.h"
#include "skerry/runtime/operation.h"
#include "skerry/runtime/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/attention/cpu/patches.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "simd/register_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::attention::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
namespace simd = skerry::simd::HWY_NAMESPACE;

using Tag = simd::SumTag<float>;
using Vector = hn::Vec<Tag>;

constexpr int64_t kLanes = simd::kLanes<float>;
constexpr int kVectors = simd::kRegisters == 32 || kLanes < 4 ? 4 : 3;
constexpr int kRows = simd::kRegisters == 32 ? 6 : 4;
constexpr int64_t kQueries = kVectors * kLanes;  // Of a block.
constexpr int64_t kKeys = 72;                    // Whose weights are in the L1 cache at once.

// Lower weights would be subnormal, and slow. Sums within these limits have lost nothing.
constexpr float kLeastPower = -120;
constexpr float kLeastSum = 0x1p-60F;
constexpr float kGreatestSum = 0x1p60F;

constexpr float kExtremeScore = 256;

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
  static HWY_INLINE Vector mul(Vector a, Vector b) { return hn::Mul(a, b); }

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

  static HWY_INLINE Vector mul(Vector a, Vector b) { return mul_add(a, b, hn::Zero(Tag())); }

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
    return 2 * room_for(keys, width) + (3 * round_up(width, 16) + kKeys + 2) * kQueries;
  }

  Head(float* scratch, int64_t key_count, int64_t head_width, int64_t steps_in_word)
      : count(key_count),
        width(head_width),
        depth(ceil_div(width, steps_in_word)),
        padded(round_up(width, 16)),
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

enum class Pass : uint8_t { kPlain, kWithTops, kLessTops };

/// Sums over `depth` words, of `kTileRows` broadcast ones times a block's vectors.
template <class Math, int kTileRows>
HWY_INLINE void multiply(const float* a, int64_t row_stride, int64_t step, const float* b,
                         int64_t depth, Vector (&tile)[kTileRows][kVectors]) {
  const Tag d;
  const auto take_step = [&](auto is_first) SKERRY_INLINE_LAMBDA {
    Vector columns[kVectors];
    SKERRY_UNROLL
    for (int v = 0; v < kVectors; ++v) columns[v] = hn::Load(d, b + v * kLanes);
    SKERRY_UNROLL
    for (int row = 0; row < kTileRows; ++row) {
      const Vector factor = hn::Set(d, a[row * row_stride]);
      SKERRY_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        tile[row][v] = is_first ? Math::mul(factor, columns[v])
                                : Math::mul_add(factor, columns[v], tile[row][v]);
      }
    }
    a += step;
    b += kQueries;
  };
  const float* const end = b + depth * kQueries;
  take_step(std::true_type());  // Clearing the tile would cost as much as a step.
  while (b != end) take_step(std::false_type());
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
      Vector top = hn::Load(d, head.tops + v * kLanes);
      if constexpr (kPass == Pass::kWithTops) {
        SKERRY_UNROLL
        for (int row = 0; row < kTileRows; ++row) top = hn::Max(top, tile[row][v]);
        hn::Store(top, d, head.tops + v * kLanes);
      }
      const auto weight_at = [&](int row) SKERRY_INLINE_LAMBDA {
        if (row >= kTileRows) return hn::Zero(d);
        return Math::weight_of(kPass == Pass::kLessTops ? hn::Sub(tile[row][v], top)
                                                        : tile[row][v]);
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
  simd::cover_rows<AddValues<Math>, kVectors, kRows>(0, head.width, head, first, count);
}

template <class Math, Pass kPass>
HWY_NOINLINE void pass_over_keys(const Head& given) {
  const Head head = given;
  std::fill_n(head.sums, (head.width + 1) * kQueries, 0);
  if (kPass == Pass::kWithTops) std::fill_n(head.tops, kQueries, -INFINITY);
  for (int64_t first = 0; first < head.count; first += kKeys) {
    const int64_t count = std::min(kKeys, head.count - first);
    // The rare pass takes few keys at a time, which keeps its code short.
    constexpr int kAtOnce = kPass == Pass::kLessTops ? 2 : kRows;
    simd::cover_rows<Weigh<Math, kPass>, kVectors, kAtOnce>(0, count, head, first);
    add_values<Math>(given, first, count);
  }
}

bool is_sound(const Head& head) {
  const Tag d;
  bool all_fit = true;
  for (int64_t i = 0; i < kQueries; i += kLanes) {
    const Vector total = hn::Load(d, head.totals + i);
    auto fits =
        hn::And(hn::Gt(total, hn::Set(d, kLeastSum)), hn::Lt(total, hn::Set(d, kGreatestSum)));
    for (int64_t c = 0; c < head.width; ++c)
      fits = hn::And(fits, hn::IsFinite(hn::Load(d, head.sums + c * kQueries + i)));
    all_fit &= hn::AllTrue(d, fits);
  }
  return all_fit;
}

/// Leaves the results in `sums`, and writes the statistics of `count` queries unless those are
/// null. Returns whether the block was extreme.
template <class Math>
bool attend(const Head& head, float* statistics, int64_t count) {
  const Tag d;
  (statistics != nullptr ? pass_over_keys<Math, Pass::kWithTops>
                         : pass_over_keys<Math, Pass::kPlain>)(head);
  const bool is_shifted = !is_sound(head);
  if (is_shifted && statistics == nullptr) pass_over_keys<Math, Pass::kWithTops>(head);
  if (is_shifted) pass_over_keys<Math, Pass::kLessTops>(head);
  const auto is_large = [](float top) { return std::abs(top) > kExtremeScore; };
  const bool is_extreme =
      is_shifted && (!is_sound(head) || std::any_of(head.tops, head.tops + kQueries, is_large));
  for (int64_t i = 0; i < count && statistics != nullptr; ++i) {
    statistics[2 * i] = head.tops[i] * std::numbers::ln2_v<float>;
    statistics[2 * i + 1] = (is_shifted ? 1 : std::exp2(head.tops[i])) / head.totals[i];
  }
  for (int64_t i = 0; i < kQueries; i += kLanes) {
    const Vector factor = hn::Div(hn::Set(d, 1), hn::Load(d, head.totals + i));
    for (int64_t c = 0; c < head.width; ++c) {
      float* const place = head.sums + c * kQueries + i;
      hn::Store(hn::Mul(hn::Load(d, place), factor), d, place);
    }
  }
  return is_extreme;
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

/// In squares of four, so both sizes are rounded up to that.
void transpose(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
               int64_t to_stride) {
  using Four [[gnu::vector_size(16)]] = float;
  for (int64_t row = 0; row < rows; row += 4) {
    for (int64_t column = 0; column < columns; column += 4) {
      Four in[4];
      for (int i = 0; i < 4; ++i) std::memcpy(in + i, from + (row + i) * from_stride + column, 16);
      for (int i = 0; i < 4; ++i) {
        const Four out{in[0][i], in[1][i], in[2][i], in[3][i]};
        std::memcpy(to + (column + i) * to_stride + row, &out, 16);
      }
    }
  }
}

/// One head's vectors, by their places.
template <class T>
struct HeadRows {
  HeadRows(const PatchJob& job, const Vectors& all, int64_t slice, int64_t group = 1)
      : data(all.at<T>(slice / job.problem.slices.heads, slice % job.problem.slices.heads / group)),
        stride(all.row_stride),
        order(job.order) {}

  T* at(int64_t place) const { return data + (order != nullptr ? order[place] : place) * stride; }

  T* data;
  int64_t stride;
  const int32_t* order;
};

template <class Math, class T>
void load_keys(const Head& head, const HeadRows<T>& k, const HeadRows<T>& v, const Patch& patch) {
  const auto place_of = [&](int64_t key) {
    return std::min(patch.first_key + key, patch.key_end - 1);
  };
  for (int64_t key = 0; key < head.count; ++key) {
    __builtin_prefetch(k.at(place_of(key + 32)));
    __builtin_prefetch(v.at(place_of(key)));
    store_factors<Math>(k.at(place_of(key)), head.width, 1, head.keys + key * head.depth);
  }
  for (int64_t key = 0; key < head.count; key += Math::kDepth) {
    for (int64_t c = 0; c < head.width; c += kLanes) {
      Vector steps[Math::kDepth];
      for (int64_t i = 0; i < Math::kDepth; ++i)
        steps[i] = as_factor<Math>(simd::load_wide(v.at(place_of(key + i)) + c, head.width - c));
      hn::StoreU(Math::pack(steps), Tag(), head.values + key / Math::kDepth * head.width + c);
    }
  }
}

/// Returns whether a block was extreme.
template <class Math, class T>
bool attend_with_head(const PatchJob& job, const Patch& patch, int64_t slice, float* scratch) {
  const Attention& in = job.problem;
  const Head head(scratch, patch.key_end - patch.first_key, in.key_width, Math::kDepth);
  const HeadRows<T> q(job, in.q, slice);
  const HeadRows<T> out(job, in.out, slice);
  load_keys<Math, T>(head, {job, in.k, slice, in.group}, {job, in.v, slice, in.group}, patch);
  const auto scale = static_cast<float>(in.scale * std::numbers::log2e);
  bool is_extreme = false;
  for (int64_t first = patch.first_query; first < patch.query_end; first += kQueries) {
    const int64_t count = std::min(kQueries, patch.query_end - first);
    for (int64_t i = 0; i < kQueries; ++i) {
      const int64_t place = first + std::min(i, count - 1);
      __builtin_prefetch(out.at(place), 1);
      __builtin_prefetch(q.at(std::min(place + kQueries, patch.query_end - 1)));
      store_factors<Math>(q.at(place), head.width, scale, head.rows + i * head.padded);
    }
    transpose(head.rows, head.padded, kQueries, head.depth, head.queries, kQueries);
    auto* statistics = static_cast<float*>(in.statistics);
    if (statistics != nullptr) statistics += 2 * (slice * job.rows + first);
    is_extreme |= attend<Math>(head, statistics, count);
    transpose(head.sums, kQueries, head.width, kQueries, head.rows, head.padded);
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t c = 0; c < head.width; c += kLanes) {
        simd::store_narrow(hn::Load(Tag(), head.rows + i * head.padded + c), out.at(first + i) + c,
                           head.width - c);
      }
    }
  }
  return is_extreme;
}

auto kernel_for(const PatchJob& job) {
  const DType dtype = job.problem.dtype;
  if (dtype == DType::kFloat16) return attend_with_head<InFloat32, Float16>;
  const bool is_wide = dtype == DType::kFloat32;
#if HWY_TARGET == HWY_AVX3
  if (job.may_round && skerry::simd::gemm_kernels<BFloat16>().multiply_rows_in_twos != nullptr)
    return is_wide ? attend_with_head<InBfloat16, float> : attend_with_head<InBfloat16, BFloat16>;
#endif
  return is_wide ? attend_with_head<InFloat32, float> : attend_with_head<InFloat32, BFloat16>;
}

/// Cuts the queries finer where there are few tasks. Blocks stay the same, and so do the bits.
std::vector<Patch> shared_out(const std::vector<Patch>& patches, int64_t slices) {
  const bool are_few = std::ssize(patches) * slices < int64_t{8} * get_num_threads();
  const int64_t most = (are_few ? 4 : 64) * kQueries;
  std::vector<Patch> parts;
  for (const Patch& patch : patches) {
    for (int64_t first = patch.first_query; first < patch.query_end; first += most)
      parts.push_back(
          {patch.first_key, patch.key_end, first, std::min(first + most, patch.query_end)});
  }
  return parts;
}

void queue_patches(const Context& context, PatchJob job) {
  const int64_t slices = job.problem.slices.count();
  job.patches = shared_out(job.patches, slices);
  int64_t keys = 0;
  for (const Patch& patch : job.patches) keys = std::max(keys, patch.key_end - patch.first_key);
  const int64_t each = round_up(Head::floats_for(keys, job.problem.key_width), 16);
  const int64_t tasks = std::ssize(job.patches) * slices;
  const auto workers = static_cast<int>(std::min<int64_t>(get_num_threads(), tasks));
  Buffer<float> scratch(context, workers * each);
  const auto kernel = kernel_for(job);
  detail::enqueue(context.stream(), [=, own = std::move(job), memory = scratch.data()] {
    std::atomic<bool> is_extreme = false;
    parallel_for(tasks, 1, workers, [&](int64_t task, int64_t, int worker) {
      if (kernel(own, own.patches[task / slices], task % slices, memory + worker * each))
        is_extreme = true;
    });
    if (own.is_extreme != nullptr) *own.is_extreme = is_extreme;
  });
}

}  // namespace
}  // namespace skerry::attention::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skerry::attention {

std::vector<Patch> find_patches(const Plan& plan, const Attention& problem) {
  // Wider heads hide the exponential anyway, and more keys would leave the cache.
  constexpr int64_t kWidest = 32;
  constexpr int64_t kMostKeys = 4096;
  constexpr int64_t kFewestRows = 192;  // On average, since a patch's last block is partly idle.
  const bool has_option = problem.bias || problem.key_mask || problem.attn_mask ||
                          problem.edge_keys || problem.edge_values || problem.dropout.is_on();
  if (has_option || plan.members != 1 || problem.dtype == DType::kFloat64 ||
      problem.key_width != problem.value_width || problem.key_width > kWidest) {
    return {};
  }
  std::vector<Patch> patches;
  for (int64_t row = 0; row < plan.rows; ++row) {
    const std::span<const Run> runs = plan.runs().of_row(row);
    if (runs.size() != 1 || runs[0].length > kMostKeys) return {};
    if (row == 0 || patches.back().first_key != runs[0].column ||
        patches.back().key_end != runs[0].end()) {
      if (std::ssize(patches) == plan.rows / kFewestRows) return {};
      patches.push_back({runs[0].column, runs[0].end(), row, row});
    }
    ++patches.back().query_end;
  }
  return patches;
}

void attend_in_patches(const Context& context, PatchJob job) {
  SKERRY_SIMD_DISPATCH(queue_patches)(context, std::move(job));
}

}  // namespace skerry::attention
#endif
