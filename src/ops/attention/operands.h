// From tensors to the views that the kernels take.
#pragma once

#include <string_view>

#include "ops/attention/kernels.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry::attention {

/// Folds the leading axes into batches and heads. Throws unless the pattern's batch fits them.
Slices slices_for(std::string_view op, const Plan& plan, const Dims& leading);

/// `tensor` with `ndim` axes, of which all but the first are as they were. Its last axis has no
/// gaps, for which it is copied if need be.
Tensor folded(const Context& context, const Tensor& tensor, int ndim);

/// Throws unless `tensor` is on the context's device and broadcasts to `shape`.
void check_broadcast(std::string_view op, const Context& context, std::string_view name,
                     const Tensor& tensor, const Dims& shape);

/// For a tensor with elements, of three axes or of four, that `folded` would not change.
Vectors view_of_vectors(const Tensor& tensor);

}  // namespace skerry::attention
