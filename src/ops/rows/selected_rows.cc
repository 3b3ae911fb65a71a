#include "skerry/rows/selected_rows.h"

#include <utility>
#include <vector>

#include "ops/rows/groups.h"
#include "ops/rows/operands.h"
#include "skerry/dense/copy.h"
#include "skerry/dense/elementwise.h"
#include "skerry/dense/shape.h"

namespace skerry {
namespace {

void check_values(std::string_view op, const Tensor& rows, const Tensor& values) {
  if (values.device() != rows.device()) {
    fail(op, "values must be on {}, got {}", rows.device().name(), values.device().name());
  }
  if (values.ndim() == 0 || values.shape()[0] != rows.size()) {
    fail(op, "values must have a row for each of the {} in rows, got shape {}", rows.size(),
         values.shape());
  }
}

void check_summable(std::string_view op, const Context& context, std::string_view name,
                    const SelectedRows& x) {
  Arguments(op, context).check_device(name, x.device());
  check_real(op, name, x.values().dtype());
}

rows::Terms terms_of(const Tensor& values) {
  return {rows::matrix_of(values), rows::width_of(values), values.shape()[0]};
}

/// The rows of `a`, and then those of `b`.
Tensor stacked(const Context& context, const Tensor& a, const Tensor& b) {
  const int64_t first = a.shape()[0];
  Dims shape = a.shape();
  shape[0] += b.shape()[0];
  Tensor both = Tensor::empty(context, shape, a.dtype());
  copy_to(context, a, both.slice(0, {.stop = first}));
  copy_to(context, b, both.slice(0, {.start = first}));
  return both;
}

SelectedRows sum_by_row(std::string_view op, const Context& context, const Tensor& ids,
                        const Tensor& values, int64_t height, DType dtype) {
  const Tensor source = rows::as_matrix(context, values);
  const TensorOperation operation(context.stream(), op, {&source}, {});
  const Dims row_shape(source.shape().begin() + 1, source.shape().end());
  return rows::Groups(op, context, ids, height).sum(terms_of(source), row_shape, dtype);
}

}  // namespace

SelectedRows::SelectedRows(const Context& context, const Tensor& rows, Tensor values,
                           int64_t height)
    : values_(std::move(values)), height_(height) {
  constexpr std::string_view kOp = "SelectedRows";
  if (height < 0) fail(kOp, "height must not be negative, got {}", height);
  Arguments(kOp, context).check("rows", rows, 1);
  check_values(kOp, rows, values_);
  const Tensor checked = rows::checked_indices(kOp, context, "rows", rows);
  rows_ = astype(context, checked, DType::kInt64).as_read_only();
  is_merged_ = rows::check_range(kOp, context, "rows", rows_, height);
}

Dims SelectedRows::dense_shape() const {
  Dims dense = values_.shape();
  dense[0] = height_;
  return dense;
}

SelectedRows SelectedRows::with_values(Tensor values) const {
  check_values("SelectedRows.with_values", rows_, values);
  SelectedRows result = *this;
  result.values_ = std::move(values);
  return result;
}

SelectedRows rows::merge_as(std::string_view op, const Context& context, const SelectedRows& x,
                            DType dtype) {
  return x.is_merged() ? x : sum_by_row(op, context, x.rows(), x.values(), x.height(), dtype);
}

SelectedRows merge(const Context& context, const SelectedRows& x) {
  check_summable("merge", context, "x", x);
  return rows::merge_as("merge", context, x, x.values().dtype());
}

Tensor to_dense(const Context& context, const SelectedRows& x) {
  constexpr std::string_view kOp = "to_dense";
  check_summable(kOp, context, "x", x);
  Tensor dense = Tensor::zeros(context, x.dense_shape(), x.values().dtype());
  const Tensor source = rows::as_matrix(context, x.values());
  const TensorOperation operation(context.stream(), kOp, {&source}, {});
  rows::Groups(kOp, context, x.rows(), x.height()).sum_into(terms_of(source), dense);
  return dense;
}

SelectedRows add(const Context& context, const SelectedRows& a, const SelectedRows& b) {
  constexpr std::string_view kOp = "add";
  check_summable(kOp, context, "a", a);
  check_summable(kOp, context, "b", b);
  const DType dtype = a.values().dtype();
  if (b.values().dtype() != dtype) {
    fail<TypeError>(kOp, "b must be {}, got {}", name_of(dtype), name_of(b.values().dtype()));
  }
  if (b.dense_shape() != a.dense_shape()) {
    fail(kOp, "b must have the dense shape {}, got {}", a.dense_shape(), b.dense_shape());
  }
  rows::check_entries(kOp, "a and b together", a.rows().size() + b.rows().size());
  return sum_by_row(kOp, context, stacked(context, a.rows(), b.rows()),
                    stacked(context, a.values(), b.values()), a.height(), dtype);
}

SelectedRows scale(const Context& context, const SelectedRows& x, double factor) {
  check_summable("scale", context, "x", x);
  return x.with_values(multiply(context, x.values(), factor));
}

SelectedRows isnan(const Context& context, const SelectedRows& x) {
  return x.with_values(isnan(context, x.values()));
}

SelectedRows isinf(const Context& context, const SelectedRows& x) {
  return x.with_values(isinf(context, x.values()));
}

SelectedRows isfinite(const Context& context, const SelectedRows& x) {
  return x.with_values(isfinite(context, x.values()));
}

Tensor shape(const SelectedRows& x) { return shape(x.values()); }

Tensor shape64(const SelectedRows& x) { return shape64(x.values()); }

}  // namespace skerry
