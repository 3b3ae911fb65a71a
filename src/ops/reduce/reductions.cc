// The dtypes and shapes that each reduction takes and gives.
#include "skerry/dense/reductions.h"

#include <cmath>

#include "base/check.h"
#include "ops/iterator/reduce.h"
#include "ops/reduce/norms.h"
#include "ops/reduce/reducers.h"

namespace skerry {
namespace {

using dense::Extremum;
using detail::ReduceKernel;
using detail::run_reduce;

ReduceKernel sum_kernel(const Context& context, DType dtype, double divisor) {
  return visit_platform(context, [&](auto on) { return dense::sum_kernel(on, dtype, divisor); });
}

ReduceKernel extreme_kernel(const Context& context, Extremum op, DType dtype) {
  ReduceKernel kernel =
      visit_platform(context, [&](auto on) { return dense::extreme_kernel(on, op, dtype); });
  if (dtype == DType::kBool) kernel.input = kernel.output = dtype;  // Its bytes are 0 and 1.
  return kernel;
}

void check_inexact(std::string_view op, const Tensor& x) {
  if (kind_of(x.dtype()) < DTypeKind::kFloat) {
    fail<TypeError>(op, "x must be floating-point or complex, got {}", name_of(x.dtype()));
  }
}

bool has_no_terms(std::string_view op, const Tensor& x, const ReduceOptions& options) {
  return dense::ReducedAxes(op, x, options).terms == 0;
}

Tensor extreme(const Context& context, std::string_view name, Extremum op, const Tensor& x,
               const ReduceOptions& options) {
  if (kind_of(x.dtype()) == DTypeKind::kComplex) {
    fail<TypeError>(name, "x must be real, got {}", name_of(x.dtype()));
  }
  if (has_no_terms(name, x, options)) {
    fail(name, "no reduced axis of x may be empty, got shape {}", x.shape());
  }
  return run_reduce(context, name, x, options, extreme_kernel(context, op, x.dtype()), x.dtype());
}

}  // namespace

Tensor sum(const Context& context, const Tensor& x, const ReduceOptions& options) {
  const DType result = kind_of(x.dtype()) < DTypeKind::kFloat ? DType::kInt64 : x.dtype();
  return run_reduce(context, "sum", x, options, sum_kernel(context, x.dtype(), 1), result);
}

Tensor mean(const Context& context, const Tensor& x, const ReduceOptions& options) {
  check_inexact("mean", x);
  const auto terms = static_cast<double>(dense::ReducedAxes("mean", x, options).terms);
  return run_reduce(context, "mean", x, options, sum_kernel(context, x.dtype(), terms), x.dtype());
}

Tensor max(const Context& context, const Tensor& x, const ReduceOptions& options) {
  return extreme(context, "max", Extremum::kMax, x, options);
}

Tensor min(const Context& context, const Tensor& x, const ReduceOptions& options) {
  return extreme(context, "min", Extremum::kMin, x, options);
}

Tensor any(const Context& context, const Tensor& x, const ReduceOptions& options) {
  return run_reduce(context, "any", x, options,
                    extreme_kernel(context, Extremum::kMax, DType::kBool), DType::kBool);
}

Tensor all(const Context& context, const Tensor& x, const ReduceOptions& options) {
  return run_reduce(context, "all", x, options,
                    extreme_kernel(context, Extremum::kMin, DType::kBool), DType::kBool);
}

Tensor linalg::vector_norm(const Context& context, const Tensor& x, double ord,
                           const ReduceOptions& options, std::optional<DType> dtype) {
  constexpr std::string_view kOp = "vector_norm";
  check_inexact(kOp, x);
  const DType converted = dtype.value_or(x.dtype());
  if (kind_of(converted) != kind_of(x.dtype()) ||
      promote_types(converted, x.dtype()) != converted) {
    fail<TypeError>(kOp, "dtype must be of the kind of x, which is {}, and no narrower, got {}",
                    name_of(x.dtype()), name_of(converted));
  }
  if (std::isnan(ord)) fail(kOp, "ord must be a number, got nan");
  if ((ord < 0 || std::isinf(ord)) && has_no_terms(kOp, x, options)) {
    fail(kOp, "no reduced axis of x may be empty for ord {}, got shape {}", ord, x.shape());
  }
  const auto finite = [&](auto on) { return dense::norm_kernel(on, ord, converted); };
  const Extremum end = ord > 0 ? Extremum::kMaxMagnitude : Extremum::kMinMagnitude;
  const ReduceKernel kernel =
      std::isinf(ord) ? extreme_kernel(context, end, converted) : visit_platform(context, finite);
  return run_reduce(context, kOp, x, options, kernel, real_dtype(converted));
}

}  // namespace skerry
