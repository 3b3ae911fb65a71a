// Max pooling over active sites, for float32, float64, float16 and bfloat16.
#pragma once

#include "skerry/base/api.h"
#include "skerry/conv/rulebook.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry {

/// Each output row is the maximum, channel by channel, of the input rows that `book` pairs it with.
/// It may be negative. A NaN wins, and a row without pairs is 0.
SKERRY_API Tensor sparse_max_pool(const Context& context, const Tensor& features,
                                  const Rulebook& book);

/// The gradient of the features. On a tie it goes to the lowest-numbered row.
SKERRY_API Tensor sparse_max_pool_backward(const Context& context, const Tensor& grad_output,
                                           const Tensor& features, const Rulebook& book);

}  // namespace skerry
