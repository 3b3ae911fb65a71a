// Loops that widen, compute and round a vector at a time. They give the bits of the float32 loops
// between two conversions, without those passes over the cache.
#pragma once

#include "ops/elementwise/functions.h"

namespace skerry::dense {

/// `second` is the dtype of the second input: `half`, or float32.
detail::MapKernel half_kernel(BinaryOp op, DType half, DType second);
detail::MapKernel half_kernel(UnaryOp op, DType half);

}  // namespace skerry::dense
