// The loops of the commonest reductions: those that add a term for each float32 or half to a
// float64. Written with Highway, they read halves where they lie and use the widest vectors.
#pragma once

#include <algorithm>
#include <cstdint>

#include "skerry/iterator/reduce_kernel.h"

namespace skerry::dense {

/// The first four are the terms of the norms with ords 0 to 3.
enum class Term : uint8_t { kNonZero, kMagnitude, kSquare, kCube, kValue };

struct FoldLoops {
  detail::ReduceKernel::Fold* along;
  detail::ReduceKernel::Fold* across;
};

FoldLoops sum_loops(Term term, DType dtype);

/// For loops that read `dtype` where it lies, though the reducer takes it as `Wide`.
template <class Wide, class Reducer>
detail::ReduceKernel kernel_with(const Reducer& reducer, FoldLoops loops, DType dtype) {
  detail::ReduceKernel kernel = detail::cpu_reduce_kernel<Wide>(reducer, loops.along, loops.across);
  kernel.input = dtype;
  kernel.shortest_line = std::max<int64_t>(16, 64 / kernel.state_bytes);  // A vector of states.
  return kernel;
}

}  // namespace skerry::dense
