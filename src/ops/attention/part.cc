#include "ops/attention/part.h"

#include <array>
#include <optional>

#include "base/check.h"
#include "base/real.h"
#include "ops/attention/convert.h"
#include "ops/attention/means.h"
#include "ops/attention/operands.h"

namespace skerry::attention {

Part::Part(std::string_view op, const Context& context, const Pattern& pattern,
           std::string_view name, const Tensor& first, int own_axes)
    : op_(op), context_(context), pattern_(pattern), dtype_(first.dtype()) {
  check_real(op, name, dtype_);
  if (first.ndim() < own_axes) {
    fail(op, "{} must have shape {}, got {}", name,
         own_axes == 1 ? "[..., nnz]" : "[..., rows, width]", first.shape());
  }
  leading_.assign(first.shape().begin(), first.shape().end() - own_axes);
  width_ = first.shape().back();
  slices_ = slices_for(op, *pattern.plan(), leading_);
}

Dims Part::values_shape() const {
  Dims shape = leading_;
  shape.push_back(pattern_.nnz());
  return shape;
}

Dims Part::vectors_shape(Lines lines) const {
  Dims shape = leading_;
  shape.push_back(lines == Lines::kRows ? pattern_.num_rows() : pattern_.num_columns());
  shape.push_back(width_);
  return shape;
}

void Part::check_vectors(std::string_view name, const Tensor& tensor, Lines lines) const {
  Arguments(op_, context_).check(name, tensor, vectors_shape(lines), dtype_);
}

void Part::check_values(std::string_view name, const Tensor& tensor) const {
  Arguments(op_, context_).check(name, tensor, values_shape(), dtype_);
}

Tensor Part::checked_vector(std::string_view name, const Tensor& tensor) const {
  Dims shape = leading_;
  shape.push_back(width_);
  Arguments(op_, context_).check(name, tensor, shape, dtype_);
  shape.insert(shape.end() - 1, 1);
  return packed(context_, tensor).reshape(shape);
}

Tensor Part::widened(const Tensor& values) const {
  return folded(context_, as_dtype(context_, values, sum_dtype(dtype_)), 3);
}

Tensor Part::averaged(const Tensor& values) const {
  return is_empty() ? values : over_row_lengths(context_, pattern_, slices_, values);
}

Tensor Part::narrowed(const Tensor& values) const {
  return as_dtype(context_, values, dtype_).reshape(values_shape());
}

Product Part::product_of(const Tensor& by_line, const Tensor& by_neighbour,
                         const Tensor& values) const {
  return {.dtype = dtype_,
          .slices = slices_,
          .width = width_,
          .by_line = view_of_vectors(by_line),
          .by_neighbour = view_of_vectors(by_neighbour),
          .values = view_of_vectors(values)};
}

template <class Kernel>
void Part::run(TensorOperation::Tensors reads, const Tensor& out, Kernel kernel) const {
  TensorOperation operation(context_.stream(), op_, reads, {&out});
  operation.hold(pattern_.plan());
  visit_platform(context_, kernel);
}

Tensor Part::sample_products(const Tensor& by_row, const Tensor& by_column) const {
  if (is_empty()) return Tensor::zeros(context_, values_shape(), sum_dtype(dtype_));
  const Tensor a = folded(context_, by_row, 4);
  const Tensor b = folded(context_, by_column, 4);
  Tensor values = Tensor::empty(context_, values_shape(), sum_dtype(dtype_));
  const Product product = product_of(a, b, folded(context_, values, 3));
  run({&a, &b}, values,
      [&](auto on) { attention::sample_products(on, context_, *pattern_.plan(), product); });
  return values;
}

Tensor Part::sum_neighbours(Lines lines, const Tensor& values, const Tensor& by_neighbour) const {
  if (is_empty()) return Tensor::zeros(context_, vectors_shape(lines), dtype_);
  const Tensor b = folded(context_, by_neighbour, 4);
  Tensor out = Tensor::empty(context_, vectors_shape(lines), dtype_);
  const Product product = product_of(folded(context_, out, 4), b, values);
  run({&values, &b}, out,
      [&](auto on) { attention::sum_neighbours(on, context_, *pattern_.plan(), lines, product); });
  return out;
}

Tensor Part::walk(ListOp op, Lines lines, const ListTensors& tensors) const {
  const bool gives_numbers = op >= ListOp::kDots;
  const Dims shape = gives_numbers ? values_shape() : vectors_shape(lines);
  const DType dtype = gives_numbers || tensors.out_is_wide ? sum_dtype(dtype_) : dtype_;
  if (is_empty()) return Tensor::zeros(context_, shape, dtype);
  const auto fold = [&](const Tensor* tensor) {
    return tensor != nullptr ? std::optional(folded(context_, *tensor, 4)) : std::nullopt;
  };
  const auto view = [](const Tensor* tensor) {
    return tensor != nullptr ? view_of_vectors(*tensor) : Vectors{};
  };
  const std::array held{fold(tensors.by_line), fold(tensors.by_neighbour), fold(tensors.peaks),
                        fold(tensors.shares), fold(tensors.weight)};
  const auto at = [&](int i) { return if_present(held[i]); };
  Tensor out = Tensor::empty(context_, shape, dtype);
  const Vectors results = view_of_vectors(folded(context_, out, gives_numbers ? 3 : 4));
  const bool writes_shares = op == ListOp::kLeakySums;
  TensorOperation operation(
      context_.stream(), op_,
      {at(0), at(1), at(2), writes_shares ? nullptr : at(3), at(4), tensors.values},
      {&out, writes_shares ? at(3) : nullptr});
  operation.hold(pattern_.plan());
  walk_lists(op_, context_, *pattern_.plan(), lines, op,
             {.dtype = dtype_,
              .slices = slices_,
              .width = width_,
              .by_line = view(at(0)),
              .by_neighbour = view(at(1)),
              .values = view(tensors.values),
              .out = results,
              .out_is_wide = tensors.out_is_wide,
              .peaks = view(at(2)),
              .shares = view(at(3)),
              .weight = view(at(4)),
              .slope = tensors.slope});
  return out;
}

Tensor Part::softmax(const Tensor& input, const Tensor* gradient) const {
  if (is_empty()) return Tensor::empty(context_, values_shape(), dtype_);
  const Tensor values = widened(input);
  const auto grad = gradient != nullptr ? std::optional(widened(*gradient)) : std::nullopt;
  const Tensor out = Tensor::empty(context_, values_shape(), sum_dtype(dtype_));
  const Softmax softmax{.dtype = out.dtype(),
                        .slices = slices_,
                        .values = view_of_vectors(values),
                        .grad = grad ? view_of_vectors(*grad) : PerEntry{},
                        .out = view_of_vectors(folded(context_, out, 3))};
  run({&values, if_present(grad)}, out,
      [&](auto on) { softmax_rows(on, context_, *pattern_.plan(), softmax); });
  return narrowed(out);
}

}  // namespace skerry::attention
