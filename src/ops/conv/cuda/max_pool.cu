// Max pooling on a GPU.
#include "base/real.h"
#include "ops/conv/cuda/factor.h"
#include "ops/conv/cuda/jobs.h"
#include "ops/conv/cuda/plan.h"
#include "ops/conv/cuda/share.cuh"
#include "ops/cuda/elements.cuh"
#include "ops/cuda/launch.cuh"

namespace skerry::conv {
namespace {

template <class T, int kWidth>
struct FindMaxima {
  __device__ void operator()(int64_t i) const {
    const Share share(tiles, channels, kWidth, i);
    Pack<T, kWidth> best = {};
    Pack<int32_t, kWidth> best_rows;
#pragma unroll
    for (int32_t& row : best_rows.at) row = -1;
    share.for_each_source([&](int32_t source, int /*step*/) {
      const auto values = Pack<T, kWidth>::load(features + source * channels + share.channel);
#pragma unroll
      for (int e = 0; e < kWidth; ++e) {
        if (!wins_pool(widen(values.at[e]), source, widen(best.at[e]), best_rows.at[e])) continue;
        best.at[e] = values.at[e];
        best_rows.at[e] = source;
      }
    });
    best.store(out + share.row * channels + share.channel);
    best_rows.store(winners + share.row * channels + share.channel);
  }

  TileView tiles;
  int64_t channels;
  const T* features;
  T* out;
  int32_t* winners;
};

template <class T, int kWidth>
struct RouteGradients {
  __device__ void operator()(int64_t i) const {
    const Share share(tiles, channels, kWidth, i);
    Wide<T> sums[kWidth] = {};
    share.for_each_source([&](int32_t source, int /*step*/) {
      const int64_t first = source * channels + share.channel;
      const auto grads = Pack<T, kWidth>::load(grad_output + first);
      const auto best_rows = Pack<int32_t, kWidth>::load(winners + first);
#pragma unroll
      for (int e = 0; e < kWidth; ++e) {
        if (best_rows.at[e] == share.row) sums[e] += widen(grads.at[e]);
      }
    });
    Pack<T, kWidth> result;
#pragma unroll
    for (int e = 0; e < kWidth; ++e) result.at[e] = narrow<T>(sums[e]);
    result.store(out + share.row * channels + share.channel);
  }

  TileView tiles;
  int64_t channels;
  const T* grad_output;
  T* out;
  const int32_t* winners;
};

/// `out` and `winners` are fresh tensors, so `in` alone decides whether threads can take packs.
template <template <class, int> class Body>
void run_pool(const Context& context, const TileView& tiles, const Tensor& in, const Tensor& out,
              const Tensor& winners) {
  visit_real(out.dtype(), [&]<class T>() {
    const int64_t channels = out.shape()[1];
    const T* from = in.data<T>();
    T* to = out.mutable_data<T>();
    auto* rows = winners.mutable_data<int32_t>();
    if (is_chunked(in)) {
      for_each_index(context, "sparse_max_pool", out.size() / kPerPack<T>,
                     Body<T, kPerPack<T>>{tiles, channels, from, to, rows});
    } else {
      for_each_index(context, "sparse_max_pool", out.size(),
                     Body<T, 1>{tiles, channels, from, to, rows});
    }
  });
}

}  // namespace

void max_pool(OnCuda /*on*/, const Context& context, const Plan& plan, const Tensor& features,
              const Tensor& out, const Tensor& winners) {
  run_pool<FindMaxima>(context, CudaPlan::of(plan).tiles(Direction::kForward), features, out,
                       winners);
}

void route_to_winners(OnCuda /*on*/, const Context& context, const Plan& plan,
                      const Tensor& grad_output, const Tensor& winners, const Tensor& out) {
  run_pool<RouteGradients>(context, CudaPlan::of(plan).tiles(Direction::kBackward), grad_output,
                           out, winners);
}

}  // namespace skerry::conv
