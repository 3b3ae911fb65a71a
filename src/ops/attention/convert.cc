#include "ops/attention/convert.h"

#include "base/check.h"
#include "base/real.h"
#include "ops/primitives.h"
#include "skerry/dense/copy.h"
#include "skerry/dense/reductions.h"
#include "skerry/runtime/for_range.h"
#include "tensor/operands.h"

namespace skerry::attention {
namespace {

template <class T>
struct ToBool {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const T* mask, bool* out, uint64_t* bad) const {
    const auto value = static_cast<double>(mask[i]);
    out[i] = value != 0;
    if (value != 0 && value != 1) lower_to(bad, i);
  }
};

template <class... Types>
Tensor checked_mask(std::string_view op, const Context& context, std::string_view name,
                    const Tensor& mask) {
  check_dtype<bool, Types...>(op, name, mask.dtype());
  const Tensor numbers = packed(context, mask);
  Tensor result = Tensor::empty(context, mask.shape(), DType::kBool);
  auto verdict = new_verdict<uint64_t>(context);
  visit_dtype<Types...>(mask.dtype(), [&]<class T>() {
    for_range(context.stream(), {mask.size(), op}, ToBool<T>{}, numbers.view<const T>(),
              result.view<bool>(), verdict.view());
    const uint64_t bad = read_element(context, verdict.view());
    if (bad == kNone) return;
    const T value = read_element(context, numbers.view<const T>(), static_cast<int64_t>(bad));
    fail(op, "{} must be bool or hold only 0 and 1, where 1 keeps an entry, got {} at element {}",
         name, static_cast<double>(value), bad);
  });
  return result;
}

}  // namespace

Tensor as_bool(std::string_view op, const Context& context, std::string_view name,
               const Tensor& mask) {
  if (mask.dtype() == DType::kBool) return mask;
  return checked_mask<uint8_t, int8_t, int16_t, int32_t, int64_t, Float16, BFloat16, float, double>(
      op, context, name, mask);
}

Tensor as_dtype(const Context& context, const Tensor& values, DType dtype) {
  return values.dtype() == dtype ? values : astype(context, values, dtype);
}

Tensor sum_to_shape(const Context& context, const Tensor& values, const Dims& shape, DType dtype) {
  Dims axes;
  const int missing = values.ndim() - static_cast<int>(shape.size());
  for (int axis = 0; axis < values.ndim(); ++axis) {
    if (axis < missing || shape[axis - missing] != values.shape()[axis]) axes.push_back(axis);
  }
  const Tensor sums = axes.empty() ? values : sum(context, values, {.axis = axes});
  return reshape(context, as_dtype(context, sums, dtype), shape);
}

}  // namespace skerry::attention
