// Brings masks and per-entry numbers into the dtypes that the kernels take, and back.
#pragma once

#include <string_view>

#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry::attention {

/// `mask` if it is bool. Any other is checked to hold only 0 and 1, which waits for the stream.
Tensor as_bool(std::string_view op, const Context& context, std::string_view name,
               const Tensor& mask);

/// `astype`, but with no copy of values that have this dtype.
Tensor as_dtype(const Context& context, const Tensor& values, DType dtype);

/// Sums `values` over the axes along which `shape` is broadcast.
Tensor sum_to_shape(const Context& context, const Tensor& values, const Dims& shape, DType dtype);

}  // namespace skerry::attention
