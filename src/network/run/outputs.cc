#include "network/run/outputs.h"

#include <algorithm>
#include <cmath>

#include "base/real.h"
#include "ops/rowwise/kernels.h"
#include "ops/rowwise/move_rows.h"
#include "skerry/dense/copy.h"
#include "tensor/operands.h"

namespace skerry::nn {

Tensor in_callers_order(const Context& caller, const Tensor& rows, DType dtype,
                        const Level& level) {
  if (level.order == nullptr) return astype(caller, rows, dtype);
  Tensor result = Tensor::empty(caller, rows.shape(), dtype);
  const TensorOperation operation(caller.stream(), "Network", {&rows}, {&result});
  if (rows.dtype() == dtype) {
    rowwise::scatter_rows(caller, rows, level.order->data(), result);
    return result;
  }
  visit_dtype<float, double>(sum_dtype(dtype), [&]<class Sum>() {
    rowwise::MapJob<Sum> job{rows.shape()[0],
                             rows.shape()[1],
                             rowwise::RowsView::of(rows),
                             {},
                             rowwise::RowsView::of(result)};
    job.out.rows = level.order->data();
    rowwise::map_rows(caller, job);
  });
  return result;
}

Tensor sealed(const Context& context, const Tensor& rows, DType dtype, const Level& level,
              const conv::Capacity* capacity) {
  Tensor own = rows.dtype() == dtype ? packed(context, rows) : astype(context, rows, dtype);
  if (capacity != nullptr && level.side.sites != nullptr)
    conv::seal(context, own, *level.side.sites, *capacity);
  return own;
}

void check_half_range(const Context& context, const NetworkInput& input,
                      const NetworkOutputs& outputs) {
  const auto is_finite = [&](const Tensor& tensor) { return rowwise::all_finite(context, tensor); };
  const auto bad = std::ranges::find_if_not(outputs, is_finite, &NetworkOutput::features);
  if (bad == outputs.end() || !is_finite(input.features)) return;
  for (const auto& other : input.others) {
    if (!is_finite(other.second)) return;
  }
  fail("Network",
       "'{}' is not finite, though the input is: its features may pass 65504, the "
       "largest float16, so load it in bfloat16 or float32",
       bad->name);
}

}  // namespace skerry::nn
