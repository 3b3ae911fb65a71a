#include "ops/points/offsets.h"

#include "base/check.h"
#include "base/visit_dtype.h"
#include "skerry/dense/copy.h"
#include "tensor/operands.h"

namespace skerry::points {

Dims read_offsets(std::string_view op, std::string_view name, const Context& context,
                  const Tensor& offsets, int64_t rows) {
  Arguments(op, context).check(name, offsets, 1);
  check_dtype<int32_t, int64_t>(op, name, offsets.dtype());
  if (offsets.size() == 0) fail(op, "{} must have at least one entry", name);
  const Dims values = astype(context, offsets, DType::kInt64).to_vector<int64_t>();
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] < 0 || values[i] > rows)
      fail<IndexError>(op, "{}[{}] is {}, but there are {} rows", name, i, values[i], rows);
    if (i > 0 && values[i] < values[i - 1])
      fail(op, "{} must ascend, got {} after {} at {}", name, values[i], values[i - 1], i);
  }
  return values;
}

Dims read_item_offsets(std::string_view op, std::string_view name, const Context& context,
                       const std::optional<Tensor>& offsets, int64_t rows) {
  if (!offsets) return {0, rows};
  Dims values = read_offsets(op, name, context, *offsets, rows);
  if (values.back() != rows)
    fail(op, "{} must end at the number of rows, {}, got {}", name, rows, values.back());
  return values;
}

}  // namespace skerry::points
