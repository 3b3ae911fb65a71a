// Finds the pairs by searching the sorted input keys.
//
// A warp takes one offset and a run of output positions, whose searches follow nearly one path
// through the keys. It runs twice, to count and to write, so that no offsets × rows table is kept.
#include "base/math.h"
#include "ops/conv/cuda/counts.h"
#include "ops/conv/cuda/plan.h"
#include "ops/conv/cuda/window.cuh"
#include "ops/cuda/launch.cuh"

namespace skerry::conv {
namespace {

constexpr int kRunLength = 128;
constexpr int kWarpsPerBlock = 4;
constexpr unsigned kAllLanes = 0xffffffff;

struct Join {
  __device__ uint64_t coordinate(int32_t out_row, int column) const {
    const int64_t i = int64_t{out_row} * (window.geometry.fine.ndim + 1) + column;
    return coords_are_wide ? static_cast<const int64_t*>(out_coords)[i]
                           : static_cast<const int32_t*>(out_coords)[i];
  }

  /// The input row that the output at `position` meets at `offset`, or -1.
  __device__ int32_t partner(unsigned position, int32_t out_row, unsigned offset) const {
    const Geometry& geometry = window.geometry;
    if (out.keys[position] == kNone) return -1;
    if (geometry.taps != nullptr) {
      const int64_t distance = geometry.taps[offset] - geometry.padding[0];
      return in.find(out.keys[position] + (window.to_fine ? distance : -distance));
    }
    if (geometry.kind == Kind::kSubmanifold && static_cast<int>(offset) == geometry.volume / 2) {
      return out_row;
    }
    uint64_t key = 0;
    uint64_t cells = 1;
#pragma unroll
    for (int axis = kMaxSpatialAxes - 1; axis >= 0; --axis) {
      if (axis >= geometry.fine.ndim) continue;
      const auto taps = static_cast<unsigned>(geometry.kernel[axis]);
      const uint64_t to = window.step(axis, coordinate(out_row, axis + 1), offset % taps);
      if (to == kNone) return -1;
      key += to * cells;
      cells *= window.size(axis);
      offset /= taps;
    }
    return in.find(key + coordinate(out_row, 0) * cells);
  }

  Window window;
  SiteView in;
  SiteView out;
  const void* out_coords;
  bool coords_are_wide;
  unsigned runs;    // At each offset.
  int32_t* places;  // [offsets, runs]: counts, and after the scan where each run's pairs go.
  int32_t* in_rows = nullptr;  // Null while counting.
  int32_t* out_rows = nullptr;
};

__global__ __launch_bounds__(kWarpsPerBlock* kWarpSize) void join_kernel(const Join join) {
  const unsigned run = blockIdx.x * kWarpsPerBlock + threadIdx.x / kWarpSize;
  const unsigned lane = threadIdx.x % kWarpSize;
  if (run >= join.runs * join.window.geometry.volume) return;
  const bool writes = join.in_rows != nullptr;
  int32_t next = writes ? join.places[run] : 0;
  if (writes && next == join.places[run + 1]) return;

  const unsigned begin = run % join.runs * kRunLength;
  const unsigned end = min(begin + kRunLength, static_cast<unsigned>(join.out.size));
#pragma unroll 1
  for (unsigned first = begin; first < end; first += kWarpSize) {
    const int32_t out_row = first + lane < end ? join.out.row_at(first + lane) : -1;
    const int32_t in_row = out_row >= 0 ? join.partner(first + lane, out_row, run / join.runs) : -1;
    const unsigned hits = __ballot_sync(kAllLanes, in_row >= 0);
    if (writes && in_row >= 0) {
      const int32_t pair = next + __popc(hits & ((1U << lane) - 1));
      join.in_rows[pair] = in_row;
      join.out_rows[pair] = out_row;
    }
    next += __popc(hits);
  }
  if (!writes && lane == 0) join.places[run] = next;
}

struct CopyStart {
  __device__ void operator()(int64_t offset) const { starts[offset] = places[offset * runs]; }

  const int32_t* places;
  int64_t runs;
  int64_t* starts;
};

}  // namespace

Pairs list_pairs(const Context& context, const Layer& layer) {
  const int64_t offsets = layer.geometry.volume;
  const int64_t outputs = layer.out.sites->size();
  const int64_t runs = ceil_div(outputs, kRunLength);
  Buffer<int32_t> places = new_counts(context, kPlanOp, offsets * runs);
  Join join{.window = {layer.geometry, layer.out_is_coarse()},
            .in = SiteView::of(*layer.in.sites),
            .out = SiteView::of(*layer.out.sites),
            .out_coords = layer.out.coords.raw_data(),
            .coords_are_wide = layer.out.coords.dtype() == DType::kInt64,
            .runs = static_cast<unsigned>(runs),
            .places = places.data()};
  const Blocks blocks{ceil_div(offsets * runs, kWarpsPerBlock), kWarpsPerBlock * kWarpSize};
  launch_blocks(context, kPlanOp, join_kernel, blocks, join);

  const int64_t count =
      scan_counts(context, kPlanOp, places, offsets * outputs, layer.out.sites->is_padded);
  Pairs pairs{Tensor::empty(context, {offsets + 1}, DType::kInt64),
              Tensor::empty(context, {count}, DType::kInt32),
              Tensor::empty(context, {count}, DType::kInt32)};
  join.in_rows = pairs.in_rows.mutable_data<int32_t>();
  join.out_rows = pairs.out_rows.mutable_data<int32_t>();
  if (count > 0) launch_blocks(context, kPlanOp, join_kernel, blocks, join);
  for_each_index(context, kPlanOp, offsets + 1,
                 CopyStart{places.data(), runs, pairs.starts.mutable_data<int64_t>()});
  return pairs;
}

}  // namespace skerry::conv
