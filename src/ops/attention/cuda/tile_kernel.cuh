// A thread block takes 64 lines and walks their tiles. While it multiplies by one step's
// neighbours, those of the next are on their way.
//
// A `Pass` extends `TilePass`. It has
//   Operands, Sums, kResidentBlocks
//   Pass(operands, layout, seat)
//   load_lines(), load_neighbours(stage, first)    start the copies
//   visit(sums, stage, places)
//   settle(sums)                                   after the last step
//   finish(sums)                                   writes the lines' results
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "base/visit_dtype.h"
#include "ops/attention/cuda/places.cuh"
#include "ops/attention/cuda/tiles.cuh"
#include "ops/cuda/launch.cuh"

namespace skerry::attention::gpu {

/// Each line has `kOwn` vectors in shared memory, and each neighbour two. In the transpose, a
/// neighbour also has its `RowTerms`.
template <class T, int kWidth, Lines kWalked, int kOwn>
struct TilePass : SliceOperands<T> {
  static constexpr Lines kLines = kWalked;

  /// Wider vectors leave registers and shared memory for fewer neighbours in a step, and
  /// so do the transpose's two sums.
  static constexpr int kSpan = kWidth == 64 ? kTile : kLines == Lines::kRows ? 32 : 16;
  using StepPlaces = Places<kLines, kSpan>;

  static constexpr int kOwnBytes = sizeof(T) * kTile * kWidth;
  static constexpr int kOtherBytes = sizeof(T) * kSpan * kWidth;
  static constexpr int kStageBytes =
      2 * kOtherBytes + (kLines == Lines::kColumns ? sizeof(RowTerms<float>) * kSpan : 0);
  static constexpr int kSharedBytes = kOwn * kOwnBytes + 2 * kStageBytes;

  __device__ TilePass(const Attention& problem, const Layout& of, const TileSeat& at)
      : SliceOperands<T>(problem, at.slice), layout(of), first_line(at.first_line) {}

  template <class Element>
  __device__ static Element* shared_at(int bytes) {
    return reinterpret_cast<Element*>(cuda::dynamic_shared<char>() + bytes);
  }

  __device__ static int start_of(int stage) { return kOwn * kOwnBytes + stage * kStageBytes; }
  __device__ static Panel<T, kWidth> own(int index) { return {shared_at<T>(index * kOwnBytes)}; }

  __device__ static Panel<T, kWidth> others(int stage, int index) {
    return {shared_at<T>(start_of(stage) + index * kOtherBytes)};
  }

  __device__ static RowTerms<float>* terms(int stage) {
    return shared_at<RowTerms<float>>(start_of(stage) + 2 * kOtherBytes);
  }

  __device__ __forceinline__ void load_own(int index, const ChunkedRows<T>& from) const {
    own(index).template load<kTile>(from, first_line, lines());
  }

  /// Masked keys are often padding that holds anything, so they are not read.
  __device__ __forceinline__ void load_keys_and_values(int stage, int32_t first) const {
    unsigned wanted = ~0U;
    if (const Mask& mask = this->in.key_mask) {
      wanted = Panel<T, kWidth>::template rows_where<kSpan>(first, [&](int32_t key) {
        return mask.keeps(this->slice.afresh().batch, 0, 0, min(key, neighbours() - 1));
      });
    }
    others(stage, 0).template load<kSpan>(this->k(), first, neighbours(), wanted);
    others(stage, 1).template load<kSpan>(this->v(), first, neighbours(), wanted);
  }

  __device__ int32_t lines() const { return static_cast<int32_t>(layout.lines); }
  __device__ int32_t neighbours() const { return static_cast<int32_t>(layout.others); }

  const Layout& layout;
  int32_t first_line;
};

/// A lane's part of the sums of its two lines. Only a softmax has a use for the scalars.
template <int kWidth, int kCount>
struct TileSums {
  static constexpr int kVectors = kCount;

  /// An empty place multiplies its neighbour's vector by zero, which lets a NaN or an infinity
  /// through. A slope may also overflow float16. Neither can end in a finite sum.
  __device__ __forceinline__ bool is_finite(int half) const {
    float zero = 0;
#pragma unroll
    for (const Fragments<kWidth>& vector : vectors) {
      vector.for_each([&](int j, int i) {
        if (i / 2 == half) zero += 0 * vector.at[j][i];
      });
    }
    return sum_quad(zero) == 0;
  }

  __device__ __forceinline__ void save(const Records& to, int64_t record, int half) const {
    if (lane() % 4 == 0) {
      Pack<float, 2>{{greatest[half], total[half]}}.store(to.header<float>(record));
    }
#pragma unroll
    for (int v = 0; v < kCount; ++v) {
#pragma unroll
      for (int j = 0; j < Fragments<kWidth>::kCount && 8 * j < to.width; ++j) {
        const float* pair = vectors[v].at[j] + 2 * half;
        Pack<float, 2>{{pair[0], pair[1]}}.store(to.vector<float>(record, v) + own_column(j));
      }
    }
  }

  float greatest[2] = {kLowestScore<float>, kLowestScore<float>};
  float total[2] = {};
  Fragments<kWidth> vectors[kCount];
};

template <class Operands>
struct TileJob {
  Operands operands;
  Route route;
  uint8_t* is_summed;
  Records records;
  bool takes_parts;  ///< A block then has one part of a long strip, and not a strip.
};

/// Adds the block's tiles in one slice. `steps_taken` counts through all slices.
template <class Pass>
__device__ __forceinline__ void walk_tiles(const TileJob<typename Pass::Operands>& job,
                                           const TileSeat& seat, typename Pass::Sums& sums,
                                           int& steps_taken) {
  constexpr int kStepsPerTile = kTile / Pass::kSpan;
  const Layout& layout = job.route.layout;
  const int32_t member = seat.slice.member(job.route.slices);
  Piece strip{};
  if (job.takes_parts) {
    strip = *layout.part_of(member, blockIdx.x % static_cast<unsigned>(layout.most_parts));
  } else if (const int64_t block = member * layout.blocks + seat.first_line / kTile;
             !layout.is_long_strip(block)) {
    strip.first = layout.tile_starts[block];
    strip.count = static_cast<int32_t>(layout.tile_starts[block + 1] - strip.first);
  }
  const int steps = strip.count * kStepsPerTile;
  if (steps == 0) return;
  const Tile* tiles = layout.tiles + strip.first;
  const auto first_of = [&](int step) {
    return tiles[step / kStepsPerTile].block * kTile + step % kStepsPerTile * Pass::kSpan;
  };

  const Pass pass(job.operands, layout, seat);
  if (steps_taken == 0) pass.load_lines();
  pass.load_neighbours(steps_taken & 1, first_of(0));
  cuda::async_copy_commit();
#pragma unroll 1
  for (int step = 0; step < steps; ++step, ++steps_taken) {
    const int stage = steps_taken & 1;
    const typename Pass::StepPlaces places(
        job.operands.in, job.route, seat, layout.shapes[tiles[step / kStepsPerTile].shape],
        first_of(step), Pass::template shared_at<float>(Pass::kSharedBytes));
    // After this the stage has landed, and every warp has left the other one.
    cuda::async_copy_wait<0>();
    __syncthreads();
    if (step + 1 < steps) {
      pass.load_neighbours(stage ^ 1, first_of(step + 1));
      cuda::async_copy_commit();
    }
    if (!places.are_idle()) pass.visit(sums, stage, places);
  }
}

template <class Pass>
__global__ void __launch_bounds__(kTileThreads, Pass::kResidentBlocks)
    tile_kernel(const __grid_constant__ TileJob<typename Pass::Operands> job) {
  constexpr bool kByRow = Pass::kLines == Lines::kRows;
  const Route& route = job.route;
  const auto blocks =
      static_cast<unsigned>(job.takes_parts ? route.layout.most_parts : route.layout.blocks);
  const unsigned target = blockIdx.x / blocks;
  const auto heads = static_cast<uint32_t>(kByRow ? 1 : route.group);
  const Slice first = Slice::at(route.slices, target * heads);
  // The longest lines of a causal pattern start first.
  unsigned block = kByRow ? blocks - 1 - blockIdx.x % blocks : blockIdx.x % blocks;
  if (job.takes_parts) {
    const Piece* part = route.layout.part_of(first.member(route.slices), blockIdx.x % blocks);
    if (part == nullptr) return;
    block = part->line;
  }
  const TileSeat seat{first, static_cast<int32_t>(block * kTile)};

  typename Pass::Sums sums;
  int steps_taken = 0;
  // Code for sm_75 may run on a later card, and then leaves every line to the gather engine.
#pragma unroll 1
  for (uint32_t head = 0; head < heads; ++head) {
    if constexpr (!kIsBeforeSm80) {
      walk_tiles<Pass>(job, {{seat.slice.batch, seat.slice.head + head}, seat.first_line}, sums,
                       steps_taken);
    }
  }
  Pass::settle(sums);
  const Records& records = job.records;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const bool is_summed = sums.is_finite(half) && steps_taken > 0;
    const int32_t line = seat.first_line + own_line(half);
    if (line >= route.layout.lines) continue;
    const int64_t record = job.takes_parts ? int64_t{blockIdx.x} * kTile + own_line(half)
                                           : target * route.layout.lines + line;
    if (lane() % 4 == 0) job.is_summed[record] = is_summed ? 1 : 0;
    if (is_summed && records.data != nullptr) sums.save(records, record, half);
  }
  if (steps_taken > 0 && records.data == nullptr) {
    Pass(job.operands, route.layout, seat).finish(sums);
  }
}

template <class Pass>
TileResults queue_tile_pass(const Context& context, std::string_view name, const Route& route,
                            const typename Pass::Operands& operands) {
  const int64_t targets = route.slices.count() / route.group;
  TileResults results{.flags = {context, targets * route.layout.lines}};
  Handover& handover = results.handover;
  handover.is_summed = results.flags.data();
  const int64_t parts = route.slices.count() * route.layout.most_parts;
  if (route.layout.num_listed > 0 || parts > 0) {
    handover.records = handover.parts = Records::shaped(Pass::Sums::kVectors, route.width);
    results.records = allocate<float>(context, handover.records, results.flags.size());
    results.parts = allocate<float>(context, handover.parts, parts * kTile);
    results.part_flags = {context, parts * kTile};
    handover.part_is_summed = results.part_flags.data();
  }
  static_assert(Pass::kSharedBytes + Pass::StepPlaces::kSharedBytes <= 99 * 1024, "sm_86's limit");
  static_assert(Pass::kResidentBlocks * (Pass::kSharedBytes + 1024) <= 164 * 1024,
                "what sm_80 has");
  const int shared_bytes =
      Pass::kSharedBytes + (route.needs_entries ? Pass::StepPlaces::kSharedBytes : 0);
  Route ungrouped = route;
  ungrouped.group = 1;
  launch_blocks(context, name, tile_kernel<Pass>, {parts, kTileThreads, shared_bytes},
                {operands, ungrouped, handover.part_is_summed, handover.parts, true});
  launch_blocks(context, name, tile_kernel<Pass>,
                {targets * route.layout.blocks, kTileThreads, shared_bytes},
                {operands, route, handover.is_summed, handover.records, false});
  return results;
}

template <template <class, int> class Pass, class Operands>
TileResults queue_tiles(const Context& context, std::string_view name, const Route& route,
                        const Operands& operands) {
  const Attention& in = operands.in;
  const int64_t width = std::max(in.key_width, in.value_width);
  if (route.layout.num_tiles == 0 || itemsize(in.dtype) != 2 || width > 128 || in.edge_keys ||
      in.edge_values ||
      context.device().description().compute_capability < cuda::kBfloat16AndTf32MmaCapability) {
    return {};
  }
  return visit_dtype<Float16, BFloat16>(in.dtype, [&]<class T>() {
    return width <= 64 ? queue_tile_pass<Pass<T, 64>>(context, name, route, operands)
                       : queue_tile_pass<Pass<T, 128>>(context, name, route, operands);
  });
}

}  // namespace skerry::attention::gpu
