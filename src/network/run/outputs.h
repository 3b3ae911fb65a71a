// From a run's values to what the caller gets.
#pragma once

#include "network/graph/graph.h"
#include "network/run/frame.h"

namespace skerry::nn {

/// Rows in `dtype`, and in the model's order, from the caller's allocator.
Tensor in_callers_order(const Context& caller, const Tensor& rows, DType dtype, const Level& level);

/// `rows` in `dtype` and packed. In a queued run padding becomes 0, and after a failure all are
/// NaN.
Tensor sealed(const Context& context, const Tensor& rows, DType dtype, const Level& level,
              const conv::Capacity* capacity);

/// Throws if features in float16 have passed its range, as seen from outputs that are not finite
/// though all inputs are. Waits.
void check_half_range(const Context& context, const NetworkInput& input,
                      const NetworkOutputs& outputs);

}  // namespace skerry::nn
