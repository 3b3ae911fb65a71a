// The arguments that the box ops share.
#pragma once

#include <string_view>

#include "ops/boxes/box.h"
#include "skerry/runtime/buffer.h"
#include "skerry/tensor.h"

namespace skerry::boxes {

/// Throws unless `tensor` is on the context's device, has `ndim` axes, and holds real numbers.
void check_numbers(std::string_view op, std::string_view name, const Context& context,
                   const Tensor& tensor, int ndim);

/// The same for a matrix of at least `columns`.
void check_columns(std::string_view op, std::string_view name, const Context& context,
                   const Tensor& matrix, int64_t columns);

/// Of a matrix that has passed `check_columns`.
Buffer<Box> read_boxes(const Context& context, const Tensor& rows, bool is_turned = true);

}  // namespace skerry::boxes
