// Loops that widen, compute and round a vector at a time. They give the bits of the float32 loops
// between two conversions, without those passes over the cache.
#pragma once

#include "ops/elementwise/functions.h"

namespace skerry::dense {

/// The inputs have the same half dtype, or one of them is float32.
detail::MapKernel half_kernel(BinaryOp op, DType first, DType second);
detail::MapKernel half_kernel(UnaryOp op, DType half);

}  // namespace skerry::dense
