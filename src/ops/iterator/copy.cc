#include "skerry/dense/copy.h"

#include <utility>

#include "base/check.h"
#include "ops/iterator/convert.h"
#include "ops/iterator/map.h"
#include "tensor/layout.h"
#include "tensor/operands.h"

namespace skerry {
namespace {

void cast_into(std::string_view op, std::string_view name, const Context& context, Operand source,
               const Tensor& out) {
  if (dense::is_host_number(context, source)) source = item(*source.tensor());
  const DType from = source.dtype();
  if (kind_of(from) == DTypeKind::kComplex && !can_cast(from, out.dtype()) &&
      out.dtype() != DType::kBool) {
    fail<TypeError>(op, "{} is {}, and {} would drop its imaginary part: take the real part first",
                    name, name_of(from), name_of(out.dtype()));
  }
  const Arguments arguments(op, context);
  arguments.check_out(out, out.shape(), out.dtype());
  if (const Tensor* tensor = source.tensor()) {
    arguments.check_device(name, tensor->device());
    if (!broadcasts_to(tensor->shape(), out.shape())) {
      fail(op, "{} must broadcast to shape {}, got {}", name, out.shape(), tensor->shape());
    }
    if (from == out.dtype()) {
      if (same_elements(*tensor, out)) return;
      return copy_elements(context.stream(),
                           overlap(*tensor, out) ? clone(context, *tensor) : *tensor, out);
    }
  }
  detail::run_map(
      context, {op, {&source, 1}, out.dtype(), &out, {name}, /*fills_out=*/true},
      visit_platform(context, [&](auto on) { return dense::cast_kernel(on, from, out.dtype()); }));
}

}  // namespace

void copy_to(const Context& context, const Operand& source, const Tensor& out) {
  cast_into("copy_to", "source", context, source, out);
}

Tensor astype(const Context& context, const Tensor& x, DType dtype) {
  Tensor result = Tensor::empty(context, x.shape(), dtype);
  cast_into("astype", "x", context, x, result);
  return result;
}

Tensor reshape(const Context& context, const Tensor& x, Dims shape) {
  Arguments("reshape", context).check_device("x", x.device());
  shape = resolved_shape("reshape", x.shape(), std::move(shape));
  const bool is_view = reshaped_strides(x.shape(), x.strides(), shape).has_value();
  return (is_view ? x : clone(context, x)).reshape(std::move(shape));
}

Scalar item(const Tensor& tensor) {
  if (tensor.size() != 1) {
    fail("item", "the tensor must have one element, got shape {}", tensor.shape());
  }
  alignas(16) std::byte element[16];
  copy(tensor.stream(), tensor.footprint(), BufferView(element, itemsize(tensor.dtype()), cpu()));
  return dense::load_scalar(tensor.dtype(), element);
}

}  // namespace skerry
