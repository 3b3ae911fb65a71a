// What the library's own elementwise ops need beside `run_map`.
#pragma once

#include "skerry/dense/operand.h"
#include "skerry/iterator.h"
#include "skerry/runtime/context.h"

namespace skerry::dense {

/// Whether `operand` is a tensor without axes on the CPU, which an op on a GPU takes by value.
inline bool is_host_number(const Context& context, const Operand& operand) {
  const Tensor* tensor = operand.tensor();
  return tensor != nullptr && tensor->ndim() == 0 && tensor->device() == cpu() &&
         context.device() != cpu();
}

/// `run_map` for an op whose inputs promote to `common`. The kernel sees halves as floats, so this
/// first rounds the tensors with axes that would otherwise reach it with more digits than that.
Tensor run_promoted(const Context& context, detail::MapCall call, DType common,
                    const detail::MapKernel& kernel);

/// Runs the tiles of a job whose operands are stored as `stored`.
void map_on_cpu(detail::MapJob& job, const std::array<DType, detail::kMaxOperands>& stored,
                int operands, const detail::MapKernel& kernel);

}  // namespace skerry::dense
