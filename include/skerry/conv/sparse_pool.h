// Sums and means over active sites, and pooling of whole groups of rows. Dtypes are float32,
// float64, float16 and bfloat16. An output without inputs is 0.
#pragma once

#include <cstdint>

#include "skerry/base/api.h"
#include "skerry/conv/rulebook.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry {

/// Each output row is the sum of the input rows that `book` pairs it with.
SKERRY_API Tensor sparse_sum_pool(const Context& context, const Tensor& features,
                                  const Rulebook& book);
SKERRY_API Tensor sparse_sum_pool_backward(const Context& context, const Tensor& grad_output,
                                           const Rulebook& book);

/// That sum over the number of its rows, so that absent sites do not count.
SKERRY_API Tensor sparse_avg_pool(const Context& context, const Tensor& features,
                                  const Rulebook& book);
SKERRY_API Tensor sparse_avg_pool_backward(const Context& context, const Tensor& grad_output,
                                           const Rulebook& book);

enum class Pooling : uint8_t { kSum, kMean, kMax };

/// [count, channels], whose row g pools the rows i with groups[i] = g: the points of a voxel, say,
/// or the sites of a batch. `groups` is int32 or int64, and a negative entry leaves its row out.
/// Waits for the context's stream.
SKERRY_API Tensor pool_rows(const Context& context, const Tensor& features, const Tensor& groups,
                            int64_t count, Pooling pooling);

/// The gradient of the features. A tie for the maximum sends it to the lowest-numbered row.
SKERRY_API Tensor pool_rows_backward(const Context& context, const Tensor& grad_output,
                                     const Tensor& features, const Tensor& groups, Pooling pooling);

}  // namespace skerry
