// Between a sparse tensor and a dense one, for float32, float64, float16 and bfloat16. A dense
// tensor is [batch, channels, *shape] if `channels_first`, and else [batch, *shape, channels].
// Coordinates are as `Rulebook` takes them. Each call waits for the context's stream.
#pragma once

#include <cstdint>

#include "skerry/base/api.h"
#include "skerry/base/dims.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry {

/// Zero away from the sites. Where rows repeat a coordinate, the lowest-numbered one is written.
SKERRY_API Tensor sparse_to_dense(const Context& context, const Tensor& features,
                                  const Tensor& coords, const Dims& shape, int64_t batch_size,
                                  bool channels_first = true);

/// The gradient of the features: `grad_output` at the sites, and zero for rows that were not
/// written.
SKERRY_API Tensor sparse_to_dense_backward(const Context& context, const Tensor& grad_output,
                                           const Tensor& coords, bool channels_first = true);

struct SparseTensor {
  Tensor features;  ///< [sites, channels]
  Tensor coords;    ///< int32 [sites, 1 + axes], ascending.
};

/// The sites at which some channel is not zero.
SKERRY_API SparseTensor dense_to_sparse(const Context& context, const Tensor& dense,
                                        bool channels_first = true);

/// The gradient of `dense`, from that of the features.
inline Tensor dense_to_sparse_backward(const Context& context, const Tensor& grad_output,
                                       const Tensor& coords, const Dims& shape, int64_t batch_size,
                                       bool channels_first = true) {
  return sparse_to_dense(context, grad_output, coords, shape, batch_size, channels_first);
}

}  // namespace skerry
