#include "skerry/attention/pattern_ops.h"

#include <cmath>
#include <utility>

#include "base/check.h"
#include "base/real.h"
#include "ops/attention/convert.h"
#include "ops/attention/part.h"
#include "skerry/dense/elementwise.h"
#include "skerry/dense/reductions.h"

namespace skerry {
namespace {

using attention::Lines;
using attention::ListOp;
using attention::Part;

Part checked_sddmm(std::string_view op, const Context& context, const Tensor& a, const Tensor& b,
                   const Pattern& pattern) {
  Part part(op, context, pattern, "a", a, 2);
  part.check_vectors("a", a, Lines::kRows);
  part.check_vectors("b", b, Lines::kColumns);
  return part;
}

Part checked_spmm(std::string_view op, const Context& context, const Tensor& values,
                  const Pattern& pattern, const Tensor& b) {
  Part part(op, context, pattern, "b", b, 2);
  part.check_vectors("b", b, Lines::kColumns);
  part.check_values("values", values);
  return part;
}

/// Shares each element's gradient among the entries that reach its maximum.
SpmmGradients peak_gradients(const Part& part, const Tensor& grad_output, const Tensor& values,
                             const Tensor& b, const SpmmBackwardOptions& options) {
  const Tensor peaks = part.walk(ListOp::kPeak, Lines::kRows,
                                 {.by_neighbour = &b, .values = &values, .out_is_wide = true});
  const Tensor shares = part.walk(ListOp::kPeakShares, Lines::kRows,
                                  {&grad_output, &b, &values, &peaks, nullptr, nullptr, 0, true});
  SpmmGradients gradients;
  if (options.need_values) {
    gradients.values = part.narrowed(
        part.walk(ListOp::kPeakDots, Lines::kRows, {nullptr, &b, &values, &peaks, &shares}));
  }
  if (options.need_b) {
    gradients.b =
        part.walk(ListOp::kPeakSums, Lines::kColumns, {&b, nullptr, &values, &peaks, &shares});
  }
  return gradients;
}

void check_slope(std::string_view op, double slope) {
  if (!std::isfinite(slope)) fail(op, "negative_slope must be finite, got {}", slope);
}

}  // namespace

Tensor sddmm(const Context& context, const Tensor& a, const Tensor& b, const Pattern& pattern) {
  const Part part = checked_sddmm("sddmm", context, a, b, pattern);
  return part.narrowed(part.sample_products(a, b));
}

SddmmGradients sddmm_backward(const Context& context, const Tensor& grad_output, const Tensor& a,
                              const Tensor& b, const Pattern& pattern,
                              const SddmmBackwardOptions& options) {
  const Part part = checked_sddmm("sddmm_backward", context, a, b, pattern);
  part.check_values("grad_output", grad_output);
  const Tensor grad = part.widened(grad_output);
  SddmmGradients gradients;
  if (options.need_a) gradients.a = part.sum_neighbours(Lines::kRows, grad, b);
  if (options.need_b) gradients.b = part.sum_neighbours(Lines::kColumns, grad, a);
  return gradients;
}

Tensor sparse_softmax(const Context& context, const Tensor& values, const Pattern& pattern) {
  const Part part("sparse_softmax", context, pattern, "values", values, 1);
  part.check_values("values", values);
  return part.softmax(values, nullptr);
}

Tensor sparse_softmax_backward(const Context& context, const Tensor& grad_output,
                               const Tensor& output, const Pattern& pattern) {
  const Part part("sparse_softmax_backward", context, pattern, "output", output, 1);
  part.check_values("output", output);
  part.check_values("grad_output", grad_output);
  return part.softmax(output, &grad_output);
}

Tensor spmm(const Context& context, const Tensor& values, const Pattern& pattern, const Tensor& b,
            Pooling reduce) {
  const Part part = checked_spmm("spmm", context, values, pattern, b);
  const Tensor wide = part.widened(values);
  if (reduce == Pooling::kMax) {
    return part.walk(ListOp::kPeak, Lines::kRows, {.by_neighbour = &b, .values = &wide});
  }
  return part.sum_neighbours(Lines::kRows, reduce == Pooling::kMean ? part.averaged(wide) : wide,
                             b);
}

SpmmGradients spmm_backward(const Context& context, const Tensor& grad_output, const Tensor& values,
                            const Pattern& pattern, const Tensor& b,
                            const SpmmBackwardOptions& options) {
  const Part part = checked_spmm("spmm_backward", context, values, pattern, b);
  part.check_vectors("grad_output", grad_output, Lines::kRows);
  if (options.reduce == Pooling::kMax) {
    return peak_gradients(part, grad_output, part.widened(values), b, options);
  }
  const auto scaled = [&](const Tensor& numbers) {
    const Tensor wide = part.widened(numbers);
    return options.reduce == Pooling::kMean ? part.averaged(wide) : wide;
  };
  SpmmGradients gradients;
  if (options.need_values) {
    gradients.values = part.narrowed(scaled(part.sample_products(grad_output, b)));
  }
  if (options.need_b) {
    gradients.b = part.sum_neighbours(Lines::kColumns, scaled(values), grad_output);
  }
  return gradients;
}

Tensor additive_scores(const Context& context, const Tensor& a, const Tensor& b,
                       const Tensor& weight, const Pattern& pattern, double negative_slope) {
  constexpr std::string_view kOp = "additive_scores";
  const Part part = checked_sddmm(kOp, context, a, b, pattern);
  const Tensor vector = part.checked_vector("weight", weight);
  check_slope(kOp, negative_slope);
  return part.narrowed(
      part.walk(ListOp::kLeakyDots, Lines::kRows,
                {.by_line = &a, .by_neighbour = &b, .weight = &vector, .slope = negative_slope}));
}

AdditiveScoresGradients additive_scores_backward(const Context& context, const Tensor& grad_output,
                                                 const Tensor& a, const Tensor& b,
                                                 const Tensor& weight, const Pattern& pattern,
                                                 double negative_slope) {
  constexpr std::string_view kOp = "additive_scores_backward";
  const Part part = checked_sddmm(kOp, context, a, b, pattern);
  const Tensor vector = part.checked_vector("weight", weight);
  check_slope(kOp, negative_slope);
  part.check_values("grad_output", grad_output);
  const Tensor grad = part.widened(grad_output);
  // leaky(z) = z × leaky'(z), so the weight's gradient is a sum over each side's own vectors.
  const auto side = [&](Lines lines, const Tensor& own, const Tensor& others) {
    const Tensor shares = (part.is_empty() ? Tensor::zeros : Tensor::empty)(context, own.shape(),
                                                                            sum_dtype(own.dtype()));
    Tensor gradient = part.walk(ListOp::kLeakySums, lines,
                                {&own, &others, &grad, nullptr, &shares, &vector, negative_slope});
    return std::pair(std::move(gradient), sum(context, shares, {.axis = Dims{-2}}));
  };
  const auto [grad_a, from_a] = side(Lines::kRows, a, b);
  const auto [grad_b, from_b] = side(Lines::kColumns, b, a);
  return {grad_a, grad_b, attention::as_dtype(context, add(context, from_a, from_b), a.dtype())};
}

}  // namespace skerry
