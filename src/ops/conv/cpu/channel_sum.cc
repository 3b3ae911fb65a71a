// Sums that keep the channels apart, on the CPU: depthwise convolution, and sum and average pools.
#include <algorithm>
#include <array>

#include "base/math.h"
#include "base/real.h"
#include "ops/conv/cpu/plan.h"
#include "ops/conv/cpu/rows.h"
#include "ops/conv/kernels.h"
#include "simd/targets.h"
#include "skerry/runtime/operation.h"
#include "skerry/runtime/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/conv/cpu/channel_sum.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/conv/cpu/channel_job.h"
#include "simd/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::conv::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using simd::HWY_NAMESPACE::kLanes;
using simd::HWY_NAMESPACE::load_wide;
using simd::HWY_NAMESPACE::store_narrow;
using simd::HWY_NAMESPACE::SumTag;
using simd::HWY_NAMESPACE::SumVector;

/// A block of channels is this many vectors, whose factors stay in registers through an offset.
constexpr int kVectors = 4;

/// Some channels of a tile. A whole block's loads need no count.
template <class T, bool kIsWhole>
struct Block {
  using Sum = SumType<T>;
  static constexpr int kUsed = kIsWhole ? kVectors : 1;

  template <class Element>
  HWY_INLINE SumVector<T> load(const Element* row, int vector) const {
    if constexpr (kIsWhole) return load_wide(row + first + vector * kLanes<T>);
    return load_wide(row + first, job.channels - first);
  }

  template <class Element>
  HWY_INLINE void store(SumVector<T> value, Element* row, int vector) const {
    const int64_t column = first + vector * kLanes<T>;
    store_narrow(value, row + column, job.channels - column);
  }

  HWY_INLINE SumVector<T> divided(SumVector<T> value, int32_t count) const {
    return hn::Div(value, hn::Set(SumTag<T>(), static_cast<Sum>(std::max(count, 1))));
  }

  void sum() const {
    const SumTag<T> d;
    const Tiles& tiles = *job.tiles;
    const int32_t* const sources = tiles.sources.data();
    const uint16_t* const slots = tiles.slots.data();
    const int32_t* const counts = job.source_counts;
    const simd::Rows<const T> a = job.a;
    HWY_ALIGN Sum sums[kTileRows][kUsed * kLanes<T>];
    std::fill_n(&sums[0][0], tiles.rows_in(tile) * kUsed * kLanes<T>, 0);
    for (int64_t offset = 0; offset < tiles.offsets; ++offset) {
      SumVector<T> factors[kUsed];
      for (int v = 0; v < kUsed; ++v) {
        factors[v] = job.weight.data != nullptr ? load(job.weight.at(offset), v) : hn::Set(d, 1);
      }
      const int64_t end = tiles.starts_of(tile)[offset + 1];
      for (int64_t pair = tiles.starts_of(tile)[offset]; pair < end; ++pair) {
        const T* row = a.data + sources[pair] * a.stride;
        for (int v = 0; v < kUsed; ++v) {
          Sum* sum = sums[slots[pair]] + v * kLanes<T>;
          const auto term =
              counts != nullptr ? divided(load(row, v), counts[sources[pair]]) : load(row, v);
          hn::Store(hn::MulAdd(term, factors[v], hn::Load(d, sum)), d, sum);
        }
      }
    }
    for (int64_t slot = 0; slot < tiles.rows_in(tile); ++slot) {
      const int32_t row = tiles.target_row(tile, slot);
      for (int v = 0; v < kUsed; ++v)
        store(finished(hn::Load(d, sums[slot] + v * kLanes<T>), row, v), job.out.at(row), v);
    }
  }

  HWY_INLINE SumVector<T> finished(SumVector<T> value, int32_t row, int v) const {
    if (job.target_counts != nullptr) value = divided(value, job.target_counts[row]);
    if (job.affine != nullptr)
      value = hn::MulAdd(value, load(job.affine, v), load(job.affine + job.channels, v));
    if (job.other.data != nullptr) value = hn::Add(value, load(job.other.at(row), v));
    return job.relu ? hn::IfThenZeroElse(hn::Lt(value, hn::Zero(SumTag<T>())), value) : value;
  }

  void multiply() const {
    const Tiles& tiles = *job.tiles;
    for (int64_t offset = 0; offset < tiles.offsets; ++offset) {
      SumVector<T> sums[kUsed];
      for (auto& sum : sums) sum = hn::Zero(SumTag<T>());
      const int64_t end = tiles.starts_of(tile)[offset + 1];
      for (int64_t pair = tiles.starts_of(tile)[offset]; pair < end; ++pair) {
        const T* a = job.a.at(tiles.sources.data()[pair]);
        const T* b = job.other.at(tiles.target_row(tile, tiles.slots.data()[pair]));
        for (int v = 0; v < kUsed; ++v) sums[v] = hn::MulAdd(load(a, v), load(b, v), sums[v]);
      }
      for (int v = 0; v < kUsed; ++v)
        store(sums[v], job.parts + (tile * tiles.offsets + offset) * job.channels, v);
    }
  }

  void run() const { job.parts != nullptr ? multiply() : sum(); }

  const ChannelJob<T>& job;
  int64_t tile;
  int64_t first;
};

template <class T>
void run_tile(const ChannelJob<T>& job, int64_t tile) {
  int64_t first = 0;
  for (; first + kVectors * kLanes<T> <= job.channels; first += kVectors * kLanes<T>)
    Block<T, true>{job, tile, first}.run();
  for (; first < job.channels; first += kLanes<T>) Block<T, false>{job, tile, first}.run();
}

}  // namespace
}  // namespace skerry::conv::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skerry::conv {
namespace {

template <class T>
void queue(const Context& context, const ChannelJob<T>& job) {
  detail::enqueue(context.stream(), [job, run = SKERRY_SIMD_DISPATCH(run_tile<T>)] {
    parallel_for(job.tiles->count(), 1, [&](int64_t tile, int64_t) { run(job, tile); });
  });
}

}  // namespace

void sum_channels(OnCpu /*on*/, const Context& context, const Plan& plan, Direction direction,
                  const ChannelSum& sum) {
  visit_real(sum.a.dtype(), [&]<class T>() {
    const Epilogue& epilogue = sum.epilogue;
    ChannelJob<T> job{.tiles = &CpuPlan::of(plan).tiles(context, direction),
                      .channels = sum.out.shape()[1],
                      .a = rows_of<const T>(sum.a),
                      .out = rows_of<T>(sum.out),
                      .relu = epilogue.relu};
    if (sum.weight) job.weight = rows_of<const T>(*sum.weight);
    if (epilogue.affine) job.affine = epilogue.affine->data<SumType<T>>();
    if (epilogue.residual) job.other = rows_of<const T>(*epilogue.residual);
    (direction == Direction::kForward ? job.target_counts : job.source_counts) =
        list_of(sum.counts);
    queue(context, job);
  });
}

Tensor channel_products(OnCpu /*on*/, const Context& context, const Plan& plan, const Tensor& a,
                        const Tensor& b) {
  const Tiles& tiles = CpuPlan::of(plan).tiles(context, Direction::kForward);
  Tensor parts =
      Tensor::empty(context, {tiles.count(), tiles.offsets * a.shape()[1]}, sum_dtype(a.dtype()));
  visit_real(a.dtype(), [&]<class T>() {
    queue<T>(context, {.tiles = &tiles,
                       .channels = a.shape()[1],
                       .a = rows_of<const T>(a),
                       .other = rows_of<const T>(b),
                       .parts = parts.mutable_data<SumType<T>>()});
  });
  return parts;
}

void count_pairs(OnCpu /*on*/, const Context& context, const Plan& plan, const Tensor& counts) {
  const Tiles& tiles = CpuPlan::of(plan).tiles(context, Direction::kForward);
  detail::enqueue(context.stream(), [&tiles, to = counts.mutable_data<int32_t>()] {
    parallel_for(tiles.count(), 1, [&](int64_t tile, int64_t) {
      std::array<int32_t, kTileRows> own{};
      const int64_t* starts = tiles.starts_of(tile);
      for (int64_t pair = starts[0]; pair < starts[tiles.offsets]; ++pair)
        ++own[tiles.slots.data()[pair]];
      for (int64_t slot = 0; slot < tiles.rows_in(tile); ++slot)
        to[tiles.target_row(tile, slot)] = own[slot];
    });
  });
}

}  // namespace skerry::conv
#endif
