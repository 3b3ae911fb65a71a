// The dtypes that each elementwise op takes and gives.
#include "skerry/dense/elementwise.h"

#include <algorithm>
#include <array>
#include <optional>

#include "base/check.h"
#include "ops/elementwise/cpu/halves.h"
#include "ops/elementwise/functions.h"
#include "ops/iterator/convert.h"
#include "ops/iterator/map.h"
#include "skerry/dense/copy.h"
#include "tensor/operands.h"

namespace skerry {
namespace {

using dense::BinaryOp;
using dense::Comparison;
using dense::Predicate;
using dense::UnaryOp;

template <class Op>
detail::MapKernel kernel_for(const Context& context, Op op, DType dtype) {
  return visit_platform(context, [&](auto on) { return dense::kernel_for(on, op, dtype); });
}

DType at_least_float(DType dtype) {
  return kind_of(dtype) < DTypeKind::kFloat ? DType::kFloat32 : dtype;
}

void check_ordered(std::string_view name, DType dtype) {
  if (kind_of(dtype) == DTypeKind::kComplex) {
    fail<TypeError>(name, "a and b must be real, got {}", name_of(dtype));
  }
}

Tensor binary(const Context& context, std::string_view name, BinaryOp op, const Operand& a,
              const Operand& b, OptionalOut out) {
  const std::array inputs{a, b};
  DType dtype = result_type(inputs);
  if (op == BinaryOp::kDivide) dtype = at_least_float(dtype);
  if (op == BinaryOp::kMaximum || op == BinaryOp::kMinimum) check_ordered(name, dtype);
  if (op == BinaryOp::kSubtract && dtype == DType::kBool) {
    fail<TypeError>(name, "a and b are both bool: use not_equal, or cast one");
  }
  // A scale such as 65536 need not fit in a half, so one without axes is taken as a float.
  const bool has_wider_scale = std::ranges::any_of(inputs, [&](const Operand& input) {
    return input.tensor() != nullptr && input.tensor()->ndim() == 0 && input.dtype() != dtype;
  });
  const DType computed = has_wider_scale ? dense::wide_dtype(dtype) : dtype;
  const auto read_as = [&](const Operand& input) {
    return input.tensor() != nullptr && input.dtype() == dtype ? dtype : DType::kFloat32;
  };
  const bool stays_half =
      context.device() == cpu() && (dense::is_half(read_as(a)) || dense::is_half(read_as(b)));
  return dense::run_promoted(context, {name, inputs, dtype, if_present(out)}, dtype,
                             stays_half ? dense::half_kernel(op, read_as(a), read_as(b))
                                        : kernel_for(context, op, computed));
}

/// Whether `operand` is an integer that would wrap in `dtype`.
bool is_past_range(const Operand& operand, DType dtype) {
  return operand.tensor() == nullptr && kind_of(dtype) == DTypeKind::kInteger &&
         dense::rounded_to(dtype, operand.scalar()).integer() != operand.scalar().integer();
}

Tensor compare(const Context& context, std::string_view name, Comparison op, const Operand& a,
               const Operand& b, OptionalOut out) {
  std::array inputs{a, b};
  DType dtype = result_type(inputs);
  if (op != Comparison::kEqual && op != Comparison::kNotEqual) check_ordered(name, dtype);
  // So that every uint8 is less than 256.
  if (is_past_range(a, dtype) || is_past_range(b, dtype)) dtype = DType::kInt64;
  // So that a half that was made from 0.1 equals 0.1.
  std::array<std::optional<Tensor>, 2> rounded;
  for (size_t i = 0; i < inputs.size() && dense::is_half(dtype); ++i) {
    const Tensor* tensor = inputs[i].tensor();
    if (tensor == nullptr) {
      inputs[i] = dense::rounded_to(dtype, inputs[i].scalar());
    } else if (tensor->ndim() == 0 && tensor->dtype() != dtype) {
      inputs[i] = rounded[i].emplace(astype(context, *tensor, dtype));
    }
  }
  return dense::run_promoted(context, {name, inputs, DType::kBool, if_present(out)}, dtype,
                             kernel_for(context, op, dtype));
}

Tensor unary(const Context& context, std::string_view name, UnaryOp op, const Tensor& x,
             OptionalOut out) {
  if (op == UnaryOp::kNegative && x.dtype() == DType::kBool) {
    fail<TypeError>(name, "x is bool: use equal(x, false), or cast it");
  }
  const bool is_exact = op == UnaryOp::kNegative || op == UnaryOp::kAbs;
  const DType dtype = is_exact ? x.dtype() : at_least_float(x.dtype());
  const DType result = op == UnaryOp::kAbs ? real_dtype(dtype) : dtype;
  const Operand input = x;
  return detail::run_map(context, {name, {&input, 1}, result, if_present(out), {"x"}},
                         kernel_for(context, op, dtype));
}

Tensor classify(const Context& context, std::string_view name, Predicate op, const Tensor& x,
                OptionalOut out) {
  const std::array<Operand, 2> inputs{x, x};
  if (kind_of(x.dtype()) >= DTypeKind::kFloat) {
    return detail::run_map(context,
                           {name, {inputs.data(), 1}, DType::kBool, if_present(out), {"x"}},
                           kernel_for(context, op, x.dtype()));
  }
  // An integer is finite just as it equals itself.
  const Comparison same = op == Predicate::kIsFinite ? Comparison::kEqual : Comparison::kNotEqual;
  return detail::run_map(context, {name, inputs, DType::kBool, if_present(out), {"x", "x"}},
                         kernel_for(context, same, x.dtype()));
}

}  // namespace

Tensor add(const Context& context, const Operand& a, const Operand& b, OptionalOut out) {
  return binary(context, "add", BinaryOp::kAdd, a, b, out);
}

Tensor subtract(const Context& context, const Operand& a, const Operand& b, OptionalOut out) {
  return binary(context, "subtract", BinaryOp::kSubtract, a, b, out);
}

Tensor multiply(const Context& context, const Operand& a, const Operand& b, OptionalOut out) {
  return binary(context, "multiply", BinaryOp::kMultiply, a, b, out);
}

Tensor divide(const Context& context, const Operand& a, const Operand& b, OptionalOut out) {
  return binary(context, "divide", BinaryOp::kDivide, a, b, out);
}

Tensor maximum(const Context& context, const Operand& a, const Operand& b, OptionalOut out) {
  return binary(context, "maximum", BinaryOp::kMaximum, a, b, out);
}

Tensor minimum(const Context& context, const Operand& a, const Operand& b, OptionalOut out) {
  return binary(context, "minimum", BinaryOp::kMinimum, a, b, out);
}

Tensor equal(const Context& context, const Operand& a, const Operand& b, OptionalOut out) {
  return compare(context, "equal", Comparison::kEqual, a, b, out);
}

Tensor not_equal(const Context& context, const Operand& a, const Operand& b, OptionalOut out) {
  return compare(context, "not_equal", Comparison::kNotEqual, a, b, out);
}

Tensor less(const Context& context, const Operand& a, const Operand& b, OptionalOut out) {
  return compare(context, "less", Comparison::kLess, a, b, out);
}

Tensor less_equal(const Context& context, const Operand& a, const Operand& b, OptionalOut out) {
  return compare(context, "less_equal", Comparison::kLessEqual, a, b, out);
}

Tensor greater(const Context& context, const Operand& a, const Operand& b, OptionalOut out) {
  return compare(context, "greater", Comparison::kGreater, a, b, out);
}

Tensor greater_equal(const Context& context, const Operand& a, const Operand& b, OptionalOut out) {
  return compare(context, "greater_equal", Comparison::kGreaterEqual, a, b, out);
}

Tensor negative(const Context& context, const Tensor& x, OptionalOut out) {
  return unary(context, "negative", UnaryOp::kNegative, x, out);
}

Tensor abs(const Context& context, const Tensor& x, OptionalOut out) {
  return unary(context, "abs", UnaryOp::kAbs, x, out);
}

Tensor sqrt(const Context& context, const Tensor& x, OptionalOut out) {
  return unary(context, "sqrt", UnaryOp::kSqrt, x, out);
}

Tensor exp(const Context& context, const Tensor& x, OptionalOut out) {
  return unary(context, "exp", UnaryOp::kExp, x, out);
}

Tensor log(const Context& context, const Tensor& x, OptionalOut out) {
  return unary(context, "log", UnaryOp::kLog, x, out);
}

Tensor isnan(const Context& context, const Tensor& x, OptionalOut out) {
  return classify(context, "isnan", Predicate::kIsNan, x, out);
}

Tensor isinf(const Context& context, const Tensor& x, OptionalOut out) {
  return classify(context, "isinf", Predicate::kIsInf, x, out);
}

Tensor isfinite(const Context& context, const Tensor& x, OptionalOut out) {
  return classify(context, "isfinite", Predicate::kIsFinite, x, out);
}

Tensor where(const Context& context, const Operand& condition, const Operand& a, const Operand& b,
             OptionalOut out) {
  if (condition.dtype() != DType::kBool) {
    fail<TypeError>("where", "condition must be bool, got {}", name_of(condition.dtype()));
  }
  const DType dtype = result_type({a, b});
  detail::MapKernel kernel =
      visit_platform(context, [&](auto on) { return dense::where_kernel(on, dtype); });
  kernel.dtypes[1] = DType::kBool;  // Its bytes need no conversion.
  const std::array inputs{condition, a, b};
  return detail::run_map(
      context, {"where", inputs, dtype, if_present(out), {"condition", "a", "b"}}, kernel);
}

}  // namespace skerry
