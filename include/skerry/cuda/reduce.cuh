// The part of a reduction that depends on its reducer: the GPU's kernel.
#pragma once

#include <cstdint>
#include <string_view>

#include "skerry/cuda/intrinsics.cuh"
#include "skerry/iterator/reduce_kernel.h"
#include "skerry/runtime/operation.h"

namespace skerry::detail {

/// Folds the terms `first`, `first + step` ... of the output whose input starts at `input`.
template <class In, class Reducer>
__device__ StateOf<Reducer> fold_terms(const Reducer& reducer, const ReduceJob& job,
                                       const std::byte* input, int64_t first, int64_t step) {
  // Loads that are in flight together.
  constexpr int kBatch = sizeof(In) <= 4 ? 8 : 32 / sizeof(In);
  auto state = reducer.identity();
  int64_t term = first;
  if (job.reduced == 1) {
    const int64_t stride = job.walk.axes[0].strides[1];
    for (; job.terms - term > (kBatch - 1) * step; term += kBatch * step) {
      In batch[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        batch[i] = *reinterpret_cast<const In*>(input + (term + i * step) * stride);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) state = reducer.combine(state, reducer.term(batch[i]));
    }
  }
#pragma unroll 1
  for (; term < job.terms; term += step) {
    int64_t offsets[2] = {};
    job.walk.locate(0, job.reduced, term, offsets);
    state = reducer.combine(state, reducer.term(*reinterpret_cast<const In*>(input + offsets[1])));
  }
  return state;
}

template <class Reducer, class In, class Out>
__global__ void reduce_kernel(const Reducer reducer, const ReduceJob job) {
  using State = StateOf<Reducer>;
  State* shared = cuda::dynamic_shared<State>();
  auto* partials = static_cast<State*>(job.partials);
  const int thread = static_cast<int>(threadIdx.x);
  const int lane = job.terms_are_neighbours ? thread % job.term_lanes : thread / job.output_lanes;
  const int slot = job.terms_are_neighbours ? thread / job.term_lanes : thread % job.output_lanes;
  const int lane_stride = job.terms_are_neighbours ? 1 : job.output_lanes;
  const int64_t groups = (job.outputs - 1) / job.output_lanes + 1;

  for (int64_t block = blockIdx.x; block < groups * job.pieces; block += gridDim.x) {
    const int64_t output = block % groups * job.output_lanes + slot;
    const int64_t piece = block / groups;
    int64_t offsets[2] = {};
    job.walk.locate(job.reduced, job.walk.rank, output, offsets);
    State state = reducer.identity();
    if (output < job.outputs && job.merges) {
#pragma unroll 1
      for (int64_t term = lane; term < job.terms; term += job.term_lanes) {
        state = reducer.combine(state, partials[output * job.terms + term]);
      }
    } else if (output < job.outputs) {
      state = fold_terms<In>(reducer, job, job.walk.data[1] + offsets[1],
                             piece * job.term_lanes + lane, job.pieces * job.term_lanes);
    }

    // In each round the upper half of the lanes that remain hand their states to the lower.
#pragma unroll 1
    for (int half = job.term_lanes / 2; half > 0; half /= 2) {
      if (lane >= half && lane < 2 * half) shared[thread] = state;
      __syncthreads();
      if (lane < half) state = reducer.combine(state, shared[thread + half * lane_stride]);
    }
    __syncthreads();

    if (lane > 0 || output >= job.outputs) continue;
    if (job.pieces > 1) {
      partials[output * job.pieces + piece] = state;
    } else {
      *reinterpret_cast<Out*>(job.walk.data[0] + offsets[0]) = Out(reducer.finish(state));
    }
  }
}

template <class Reducer, class In, class Out>
void launch_reduce(const void* reducer, const Stream& stream, std::string_view name,
                   const ReduceJob& job) {
  const int64_t blocks = ((job.outputs - 1) / job.output_lanes + 1) * job.pieces;
  const int threads = job.output_lanes * job.term_lanes;
  const CurrentDevice current(stream.device());
  check_cuda(
      cuda::launch(reduce_kernel<Reducer, In, Out>,
                   dim3(static_cast<unsigned>(std::min<int64_t>(blocks, INT32_MAX))), dim3(threads),
                   threads * sizeof(StateOf<Reducer>), static_cast<cudaStream_t>(stream.native()),
                   restore_function<Reducer>(reducer), job),
      name);
}

/// `In` and `Out` may be halves, which `reducer` sees as floats.
template <class In, class Out, class Reducer>
ReduceKernel cuda_reduce_kernel(const Reducer& reducer) {
  return {.input = kElementType<In>,
          .output = kElementType<Out>,
          .state_bytes = sizeof(StateOf<Reducer>),
          .reducer = erase_function(reducer),
          .launch = launch_reduce<Reducer, In, Out>};
}

}  // namespace skerry::detail
