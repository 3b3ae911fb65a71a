// The output sites that the inputs of a regular or transposed layer reach: count, scan, write.
#include <numeric>

#include "base/math.h"
#include "ops/conv/cuda/counts.h"
#include "ops/conv/cuda/window.cuh"
#include "ops/conv/plan.h"
#include "ops/cuda/launch.cuh"

namespace skerry::conv {
namespace {

/// Counts what an input reaches, or with `reached` writes its keys from the input's place on.
struct Spread {
  __device__ void operator()(int64_t position) const {
    uint64_t key = keys[position];
    if (key == kNone || (position > 0 && key == keys[position - 1])) return;
    uint64_t site[kMaxSpatialAxes] = {};
#pragma unroll
    for (int axis = kMaxSpatialAxes - 1; axis >= 0; --axis) {
      if (axis >= in.ndim) continue;
      site[axis] = key % in.size[axis];
      key /= in.size[axis];
    }
    int32_t next = places[position];
    walk<0>(site, key, next);
    if (reached == nullptr) places[position] = next;
  }

  /// `key` is that of the output's batch and its axes before `kAxis`.
  template <int kAxis>
  __device__ __forceinline__ void walk(const uint64_t (&site)[kMaxSpatialAxes], uint64_t key,
                                       int32_t& next) const {
    if constexpr (kAxis < kMaxSpatialAxes) {
      if (kAxis < in.ndim) {
#pragma unroll 1
        for (int tap = 0; tap < window.geometry.kernel[kAxis]; ++tap) {
          const uint64_t to = window.step(kAxis, site[kAxis], tap);
          if (to != kNone) walk<kAxis + 1>(site, key * window.size(kAxis) + to, next);
        }
        return;
      }
    }
    if (reached != nullptr) reached[next] = key;
    ++next;
  }

  Window window;
  Grid in;
  const uint64_t* keys;
  int32_t* places;
  uint64_t* reached = nullptr;
};

/// The most outputs that one input reaches.
int64_t fan_out(const Geometry& geometry) {
  if (geometry.kind == Kind::kTransposed) return geometry.volume;
  int64_t count = 1;
  for (int axis = 0; axis < geometry.fine.ndim; ++axis) {
    const int64_t stride = geometry.stride[axis];
    count *= ceil_div(geometry.kernel[axis], stride / std::gcd(stride, geometry.dilation[axis]));
  }
  return count;
}

}  // namespace

Buffer<uint64_t> reached_keys(OnCuda /*on*/, const Context& context, std::string_view op,
                              const Geometry& geometry, const Sites& in) {
  Buffer<int32_t> places = new_counts(context, op, in.size());
  Spread spread{
      {geometry, geometry.kind == Kind::kTransposed}, geometry.in(), in.keys.data(), places.data()};
  for_each_index(context, op, in.size(), spread);
  Buffer<uint64_t> reached(
      context, scan_counts(context, op, places, in.size() * fan_out(geometry), in.is_padded));
  if (in.is_padded) fill8_async(context.stream(), reached, 0xff);
  spread.reached = reached.data();
  if (reached.size() > 0) for_each_index(context, op, in.size(), spread);
  return reached;
}

}  // namespace skerry::conv
