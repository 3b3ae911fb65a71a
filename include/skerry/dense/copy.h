// Copies and casts.
//
// A float becomes an integer by truncation; it saturates at int64's range, then wraps like any
// integer, and NaN gives 0. A complex tensor can be cast only to complex or bool.
#pragma once

#include "skerry/base/api.h"
#include "skerry/dense/operand.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry {

/// Writes `source`, broadcast and cast, to `out`. The two may overlap.
SKERRY_API void copy_to(const Context& context, const Operand& source, const Tensor& out);

/// A new row-major tensor, even if the dtype is the same.
SKERRY_API Tensor astype(const Context& context, const Tensor& x, DType dtype);

/// `Tensor::reshape`, of a copy if need be.
SKERRY_API Tensor reshape(const Context& context, const Tensor& x, Dims shape);

}  // namespace skerry
