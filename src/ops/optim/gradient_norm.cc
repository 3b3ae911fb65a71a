#include "skerry/rows/gradient_norm.h"

#include <cmath>
#include <string>

#include "ops/rows/operands.h"
#include "skerry/dense/copy.h"
#include "skerry/dense/elementwise.h"
#include "skerry/dense/reductions.h"

namespace skerry {
namespace {

const Tensor& stored(const Gradient& gradient) {
  const auto* sparse = std::get_if<SelectedRows>(&gradient);
  return sparse != nullptr ? sparse->values() : std::get<Tensor>(gradient);
}

std::string name_at(size_t index) { return fmt::format("gradients[{}]", index); }

void check_arguments(std::string_view op, const Context& context,
                     std::span<const Gradient> gradients, double ord) {
  if (std::isnan(ord) || ord <= 0) fail(op, "ord must be positive, got {}", ord);
  for (size_t i = 0; i < gradients.size(); ++i) {
    Arguments(op, context).check_device(name_at(i), stored(gradients[i]).device());
    check_real(op, name_at(i), stored(gradients[i]).dtype());
  }
}

Tensor norm_of(std::string_view op, const Context& context, std::span<const Gradient> gradients,
               double ord) {
  // The extra zero is the norm of no gradients.
  const Tensor norms = Tensor::zeros(context, {std::ssize(gradients) + 1}, DType::kFloat64);
  for (int64_t i = 0; i < std::ssize(gradients); ++i) {
    Tensor values = stored(gradients[i]);
    if (values.size() == 0) continue;
    const DType sums = sum_dtype(values.dtype());
    if (const auto* sparse = std::get_if<SelectedRows>(&gradients[i])) {
      values = rows::merge_as(op, context, *sparse, sums).values();
    }
    copy_to(context, linalg::vector_norm(context, values, ord, {}, sums),
            norms.slice(0, {.start = i, .stop = i + 1}));
  }
  return linalg::vector_norm(context, norms, ord);
}

}  // namespace

Tensor total_norm(const Context& context, std::span<const Gradient> gradients, double ord) {
  constexpr std::string_view kOp = "total_norm";
  check_arguments(kOp, context, gradients, ord);
  return norm_of(kOp, context, gradients, ord);
}

Tensor clip_grad_norm(const Context& context, std::span<const Gradient> gradients, double max_norm,
                      double ord, const std::optional<Tensor>& norm) {
  constexpr std::string_view kOp = "clip_grad_norm";
  if (std::isnan(max_norm) || max_norm < 0) {
    fail(kOp, "max_norm must not be negative, got {}", max_norm);
  }
  check_arguments(kOp, context, gradients, ord);
  if (norm) Arguments(kOp, context).check("norm", *norm, Dims{}, DType::kFloat64);
  for (size_t i = 0; i < gradients.size(); ++i) {
    rows::check_writable(kOp, name_at(i), stored(gradients[i]));
  }
  Tensor total = norm ? *norm : norm_of(kOp, context, gradients, ord);
  if (std::isinf(max_norm)) return total;
  const Tensor wide = minimum(context, divide(context, max_norm, add(context, total, 1e-6)), 1.0);
  const Tensor narrow = astype(context, wide, DType::kFloat32);
  for (const Gradient& gradient : gradients) {
    const Tensor& values = stored(gradient);
    // With axes, the factor is not rounded to a half before it multiplies.
    const Tensor& factor = values.dtype() == DType::kFloat64 ? wide : narrow;
    multiply(context, values, factor.broadcast_to(values.shape()), values);
  }
  return total;
}

}  // namespace skerry
