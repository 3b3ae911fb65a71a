// Checks and plans an elementwise call, once for all functions and devices.
#include "ops/iterator/map.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "base/check.h"
#include "ops/iterator/convert.h"
#include "ops/iterator/elements.h"
#include "skerry/dense/copy.h"
#include "tensor/layout.h"
#include "tensor/operands.h"
#include "tensor/walk.h"

namespace skerry {
namespace {

using detail::kMaxOperands;
using detail::MapCall;
using detail::MapKernel;

/// The inputs that are tensors of the device, each in its place in the walk.
detail::WalkOperands checked_inputs(const Context& context, const MapCall& call,
                                    const MapKernel& kernel) {
  detail::WalkOperands operands{};
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const Operand& input = call.inputs[i];
    if (!can_cast(input.dtype(), kernel.dtypes[i + 1])) {
      fail<TypeError>(call.name, "{} must be {} or of a lower kind, got {}", call.input_names[i],
                      name_of(kernel.dtypes[i + 1]), name_of(input.dtype()));
    }
    if (input.tensor() == nullptr || dense::is_host_number(context, input)) continue;
    Arguments(call.name, context).check_device(call.input_names[i], input.tensor()->device());
    operands[i + 1] = input.tensor();
  }
  return operands;
}

Dims broadcast_shape(const MapCall& call, const detail::WalkOperands& operands) {
  Dims shape = call.fills_out ? call.out->shape() : Dims();
  for (int k = 1; k < kMaxOperands; ++k) {
    if (operands[k] != nullptr && !broadcast_into(shape, operands[k]->shape())) {
      fail(call.name, "{} must broadcast with shape {}, got {}", call.input_names[k - 1], shape,
           operands[k]->shape());
    }
  }
  return shape;
}

/// Whether writing `out` could change an element of `input` before it is read.
bool conflicts(const Tensor& input, const Tensor& out) {
  if (input.dtype() == out.dtype() && same_elements(input, out)) return false;
  return overlap(input, out);
}

void queue(const Context& context, const MapCall& call, const MapKernel& kernel,
           const detail::WalkOperands& operands) {
  const Stream& stream = context.stream();
  const int count = static_cast<int>(call.inputs.size()) + 1;
  detail::MapJob job;
  detail::plan_elementwise(job.walk, operands[0]->shape(), operands);
  std::array<DType, kMaxOperands> stored{};
  for (int k = 0; k < count; ++k) {
    stored[k] = operands[k] != nullptr ? operands[k]->dtype() : dense::wide_dtype(kernel.dtypes[k]);
    if (operands[k] != nullptr) continue;
    const Operand& input = call.inputs[k - 1];
    dense::store_scalar(input.tensor() != nullptr ? item(*input.tensor()) : input.scalar(),
                        stored[k], job.numbers[k]);
  }
  const TensorOperation operation(
      stream, call.name, {operands[1], operands[2], operands[3], operands[4]}, {operands[0]});
  if (context.device() != cpu()) {
    kernel.launch(kernel.function.get(), stream, call.name, job);
  } else if (stream.is_inline()) {
    dense::map_on_cpu(job, stored, count, kernel);
  } else {
    detail::enqueue(stream, [=]() mutable { dense::map_on_cpu(job, stored, count, kernel); });
  }
}

}  // namespace

Tensor detail::run_map(const Context& context, const MapCall& call, const MapKernel& kernel) {
  WalkOperands operands = checked_inputs(context, call, kernel);
  Dims shape = broadcast_shape(call, operands);
  const Tensor* out = call.out;
  if (out != nullptr) {
    if (!can_cast(call.result, out->dtype())) {
      fail<TypeError>(call.name, "out must be {} or of a higher kind, got {}", name_of(call.result),
                      name_of(out->dtype()));
    }
    Arguments(call.name, context).check_out(*out, shape, out->dtype());
  }

  // The CPU converts and aligns a tile at a time. A GPU does that in passes of their own, or each
  // kernel would need the code for every dtype.
  const bool on_cpu = context.device() == cpu();
  const auto suits = [&](const Tensor& tensor, int operand) {
    return on_cpu || (tensor.dtype() == kernel.dtypes[operand] && is_aligned(tensor));
  };
  const bool writes_out = out != nullptr && suits(*out, 0) &&
                          (out->dtype() == call.result || kernel.dtypes[0] == call.result);
  Tensor target = writes_out ? out->on(context.stream())
                             : empty_like(context, std::move(shape),
                                          on_cpu ? call.result : kernel.dtypes[0], operands);
  if (target.size() > 0) {
    operands[0] = &target;
    std::array<std::optional<Tensor>, kMaxOperands> copies;
    for (int k = 1; k < kMaxOperands; ++k) {
      const Tensor* input = operands[k];
      if (input == nullptr) continue;
      if (!suits(*input, k)) {
        operands[k] = &copies[k].emplace(astype(context, *input, kernel.dtypes[k]));
      } else if (writes_out && conflicts(*input, target)) {
        operands[k] = &copies[k].emplace(clone(context, *input));
      }
    }
    queue(context, call, kernel, operands);
  }
  if (writes_out) return target;
  if (target.dtype() != call.result) target = astype(context, target, call.result);
  if (out == nullptr) return target;
  copy_to(context, target, *out);
  return out->on(context.stream());
}

Tensor dense::run_promoted(const Context& context, MapCall call, DType common,
                           const MapKernel& kernel) {
  if (!is_half(common)) return detail::run_map(context, call, kernel);
  checked_inputs(context, call, kernel);
  std::vector<Operand> inputs(call.inputs.begin(), call.inputs.end());
  std::array<std::optional<Tensor>, detail::kMaxInputs> rounded;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor* tensor = inputs[i].tensor();
    if (tensor != nullptr && tensor->ndim() > 0 &&
        kind_of(tensor->dtype()) == DTypeKind::kInteger) {
      inputs[i] = rounded[i].emplace(astype(context, *tensor, common));
    }
  }
  call.inputs = inputs;
  return detail::run_map(context, call, kernel);
}

}  // namespace skerry
