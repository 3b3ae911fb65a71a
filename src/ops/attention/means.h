#pragma once

#include "ops/attention/kernels.h"
#include "skerry/tensor.h"

namespace skerry::attention {

/// Each of the folded sums `values`, [batches, heads, nnz], over the length of its row.
Tensor over_row_lengths(const Context& context, const Pattern& pattern, const Slices& slices,
                        const Tensor& values);

}  // namespace skerry::attention
