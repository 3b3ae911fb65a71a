#include "ops/boxes/read_boxes.h"

#include "base/real.h"
#include "ops/primitives.h"
#include "skerry/dense/copy.h"
#include "skerry/runtime/for_range.h"
#include "tensor/operands.h"

namespace skerry::boxes {
namespace {

struct ReadBox {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const double* rows, Box* boxes) const {
    boxes[i] = Box::of(rows + i * kBoxColumns, is_turned);
  }

  bool is_turned;
};

}  // namespace

void check_numbers(std::string_view op, std::string_view name, const Context& context,
                   const Tensor& tensor, int ndim) {
  Arguments(op, context).check(name, tensor, ndim);
  check_dtype<float, double, Float16, BFloat16, int32_t, int64_t>(op, name, tensor.dtype());
  if (tensor.shape()[0] >= INT32_MAX)
    fail(op, "{} must have fewer than {} rows, got {}", name, INT32_MAX, tensor.shape()[0]);
}

void check_columns(std::string_view op, std::string_view name, const Context& context,
                   const Tensor& matrix, int64_t columns) {
  check_numbers(op, name, context, matrix, 2);
  if (matrix.shape()[1] < columns)
    fail(op, "{} must have at least {} columns, got shape {}", name, columns, matrix.shape());
}

Buffer<Box> read_boxes(const Context& context, const Tensor& rows, bool is_turned) {
  const Tensor wide = astype(context, rows.slice(1, {0, kBoxColumns}), DType::kFloat64);
  Buffer<Box> boxes(context, rows.shape()[0]);
  for_range(context.stream(), {boxes.size(), "read boxes", kIndexGrain}, ReadBox{is_turned},
            wide.view<const double>(), boxes.view());
  return boxes;
}

}  // namespace skerry::boxes
