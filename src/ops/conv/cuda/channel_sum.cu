// Sums that keep the channels apart, on a GPU: depthwise convolution, and sum and average pools.
#include <algorithm>

#include "base/math.h"
#include "base/real.h"
#include "ops/conv/cuda/factor.h"
#include "ops/conv/cuda/plan.h"
#include "ops/conv/cuda/share.cuh"
#include "ops/cuda/elements.cuh"
#include "ops/cuda/launch.cuh"

namespace skerry::conv {
namespace {

/// The pairs of one offset that a thread sums for the weight's gradient.
constexpr int64_t kPartPairs = 256;

template <class T>
struct Matrix {
  static Matrix of(const Tensor* tensor) {
    if (tensor == nullptr) return {nullptr, 0};
    return {static_cast<T*>(const_cast<void*>(tensor->raw_data())), tensor->strides()[0]};
  }

  __device__ T* at(int64_t row, int64_t column) const { return data + row * stride + column; }

  T* data;
  int64_t stride;
};

template <class T, int kWidth>
struct SumChannels {
  using Values = Pack<T, kWidth>;

  __device__ void operator()(int64_t i) const {
    const Share share(tiles, channels, kWidth, i);
    Wide<T> sums[kWidth] = {};
    share.for_each_source([&](int32_t source, int step) {
      const Values terms = Values::load(a.at(source, share.channel));
      if (weight.data == nullptr) {
        const Wide<T> count = source_counts != nullptr ? source_counts[source] : 1;
#pragma unroll
        for (int e = 0; e < kWidth; ++e) sums[e] += widen(terms.at[e]) / count;
        return;
      }
      const int offset = tiles.step_at(step).offset();
      const Values factors =
          Values::load(weight.at(tiles.is_mirrored ? offsets - 1 - offset : offset, share.channel));
#pragma unroll
      for (int e = 0; e < kWidth; ++e) sums[e] += widen(terms.at[e]) * widen(factors.at[e]);
    });
    Values result = {};
    if (residual.data != nullptr) result = Values::load(residual.at(share.row, share.channel));
#pragma unroll
    for (int e = 0; e < kWidth; ++e) {
      Wide<T> value = sums[e];
      if (target_counts != nullptr) value /= max(target_counts[share.row], 1);
      if (affine != nullptr)
        value = value * affine[share.channel + e] + affine[channels + share.channel + e];
      if (residual.data != nullptr) value += widen(result.at[e]);
      result.at[e] = narrow<T>(relu && value < 0 ? 0 : value);
    }
    result.store(out.at(share.row, share.channel));
  }

  TileView tiles;
  int64_t channels;
  int offsets;
  Matrix<const T> a;
  Matrix<const T> weight;
  Matrix<const T> residual;
  Matrix<T> out;
  const Wide<T>* affine;
  bool relu;
  const int32_t* source_counts;
  const int32_t* target_counts;
};

template <class T>
struct MultiplyChannels {
  __device__ void operator()(int64_t i) const {
    const int64_t channel = i % channels;
    const int64_t offset = i / channels % offsets;
    const int64_t first = starts[offset] + i / channels / offsets * kPartPairs;
    Wide<T> sum = 0;
    for (int64_t pair = first; pair < first + kPartPairs && pair < starts[offset + 1]; ++pair)
      sum += widen(*a.at(in_rows[pair], channel)) * widen(*b.at(out_rows[pair], channel));
    parts[i] = sum;
  }

  int64_t channels;
  int64_t offsets;
  const int64_t* starts;
  const int32_t* in_rows;
  const int32_t* out_rows;
  Matrix<const T> a;
  Matrix<const T> b;
  Wide<T>* parts;
};

struct CountPairs {
  __device__ void operator()(int64_t i) const {
    const Share share(tiles, 1, 1, i);
    int32_t count = 0;
    share.for_each_source([&](int32_t /*source*/, int /*step*/) { ++count; });
    counts[share.row] = count;
  }

  TileView tiles;
  int32_t* counts;
};

}  // namespace

void sum_channels(OnCuda /*on*/, const Context& context, const Plan& plan, Direction direction,
                  const ChannelSum& sum) {
  const Epilogue& epilogue = sum.epilogue;
  const Tensor* weight = sum.weight ? &*sum.weight : nullptr;
  const Tensor* residual = epilogue.residual ? &*epilogue.residual : nullptr;
  const int32_t* counts = sum.counts ? sum.counts->data<int32_t>() : nullptr;
  const bool is_forward = direction == Direction::kForward;
  const bool takes_packs =
      std::ranges::all_of(std::initializer_list<const Tensor*>{&sum.a, &sum.out, weight, residual},
                          [](const Tensor* own) { return own == nullptr || is_chunked(*own); });
  visit_real(sum.a.dtype(), [&]<class T>() {
    const auto run = [&]<int kWidth>() {
      for_each_index(
          context, "sum channels", sum.out.size() / kWidth,
          SumChannels<T, kWidth>{
              CudaPlan::of(plan).tiles(direction), sum.out.shape()[1], plan.geometry.volume,
              Matrix<const T>::of(&sum.a), Matrix<const T>::of(weight),
              Matrix<const T>::of(residual), Matrix<T>::of(&sum.out),
              epilogue.affine ? epilogue.affine->data<Wide<T>>() : nullptr, epilogue.relu,
              is_forward ? nullptr : counts, is_forward ? counts : nullptr});
    };
    takes_packs ? run.template operator()<kPerChunk<T>>() : run.template operator()<1>();
  });
}

Tensor channel_products(OnCuda /*on*/, const Context& context, const Plan& plan, const Tensor& a,
                        const Tensor& b) {
  const Pairs& lists = CudaPlan::of(plan).lists();
  const int64_t channels = a.shape()[1];
  const int64_t offsets = plan.geometry.volume;
  // An output has at most one pair at each offset.
  Tensor parts = Tensor::empty(context, {ceil_div(b.shape()[0], kPartPairs), offsets * channels},
                               sum_dtype(a.dtype()));
  visit_real(a.dtype(), [&]<class T>() {
    for_each_index(context, "multiply channels", parts.size(),
                   MultiplyChannels<T>{channels, offsets, lists.starts.data<int64_t>(),
                                       lists.in_rows.data<int32_t>(),
                                       lists.out_rows.data<int32_t>(), Matrix<const T>::of(&a),
                                       Matrix<const T>::of(&b), parts.mutable_data<Wide<T>>()});
  });
  return parts;
}

void count_pairs(OnCuda /*on*/, const Context& context, const Plan& plan, const Tensor& counts) {
  for_each_index(
      context, "count pairs", counts.size(),
      CountPairs{CudaPlan::of(plan).tiles(Direction::kForward), counts.mutable_data<int32_t>()});
}

}  // namespace skerry::conv
