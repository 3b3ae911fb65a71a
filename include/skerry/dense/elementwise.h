// Elementwise ops. Operands broadcast, and are converted to their `result_type`; integers wrap.
//
// `out` has the broadcast shape and a dtype of the result's kind or a higher one. It may overlap
// the operands in any way. Without it, the result's axes lie in memory as the operands' do.
#pragma once

#include <optional>

#include "skerry/base/api.h"
#include "skerry/dense/operand.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry {

using OptionalOut = const std::optional<Tensor>&;

// For bool, add is "or" and multiply is "and". Division of integers gives float32.
SKERRY_API Tensor add(const Context&, const Operand& a, const Operand& b, OptionalOut out = {});
SKERRY_API Tensor subtract(const Context&, const Operand& a, const Operand& b,
                           OptionalOut out = {});
SKERRY_API Tensor multiply(const Context&, const Operand& a, const Operand& b,
                           OptionalOut out = {});
SKERRY_API Tensor divide(const Context&, const Operand& a, const Operand& b, OptionalOut out = {});

// NaN if either is.
SKERRY_API Tensor maximum(const Context&, const Operand& a, const Operand& b, OptionalOut out = {});
SKERRY_API Tensor minimum(const Context&, const Operand& a, const Operand& b, OptionalOut out = {});

// Complex numbers have only the first two.
SKERRY_API Tensor equal(const Context&, const Operand& a, const Operand& b, OptionalOut out = {});
SKERRY_API Tensor not_equal(const Context&, const Operand& a, const Operand& b,
                            OptionalOut out = {});
SKERRY_API Tensor less(const Context&, const Operand& a, const Operand& b, OptionalOut out = {});
SKERRY_API Tensor less_equal(const Context&, const Operand& a, const Operand& b,
                             OptionalOut out = {});
SKERRY_API Tensor greater(const Context&, const Operand& a, const Operand& b, OptionalOut out = {});
SKERRY_API Tensor greater_equal(const Context&, const Operand& a, const Operand& b,
                                OptionalOut out = {});

SKERRY_API Tensor negative(const Context&, const Tensor& x, OptionalOut out = {});
SKERRY_API Tensor abs(const Context&, const Tensor& x, OptionalOut out = {});

// Integers give float32.
SKERRY_API Tensor sqrt(const Context&, const Tensor& x, OptionalOut out = {});
SKERRY_API Tensor exp(const Context&, const Tensor& x, OptionalOut out = {});
SKERRY_API Tensor log(const Context&, const Tensor& x, OptionalOut out = {});

// A complex number is NaN or infinite if either part is.
SKERRY_API Tensor isnan(const Context&, const Tensor& x, OptionalOut out = {});
SKERRY_API Tensor isinf(const Context&, const Tensor& x, OptionalOut out = {});
SKERRY_API Tensor isfinite(const Context&, const Tensor& x, OptionalOut out = {});

/// `a` where `condition`, which is bool, holds, and `b` elsewhere.
SKERRY_API Tensor where(const Context&, const Operand& condition, const Operand& a,
                        const Operand& b, OptionalOut out = {});

}  // namespace skerry
