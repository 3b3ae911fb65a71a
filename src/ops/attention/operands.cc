#include "ops/attention/operands.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/check.h"
#include "tensor/layout.h"
#include "tensor/operands.h"

namespace skerry::attention {
namespace {

int64_t product_of(Dims::const_iterator first, Dims::const_iterator last) {
  return std::accumulate(first, last, int64_t{1}, std::multiplies());
}

/// A copy with packed rows, in which leading axes that were broadcast still are. The gradient of a
/// sum is one number, and stays as small as one row.
Tensor with_packed_rows(const Context& context, const Tensor& tensor) {
  Dims distinct = tensor.shape();
  for (int axis = 0; axis + 1 < tensor.ndim(); ++axis) {
    if (tensor.strides()[axis] == 0) distinct[axis] = std::min<int64_t>(distinct[axis], 1);
  }
  return packed(context, tensor.as_strided(distinct, tensor.strides()))
      .broadcast_to(tensor.shape());
}

}  // namespace

Slices slices_for(std::string_view op, const Plan& plan, const Dims& leading) {
  Slices slices;
  if (!leading.empty()) {
    slices.batches = product_of(leading.begin(), leading.end() - 1);
    slices.heads = leading.back();
  }
  const Dims& batch = plan.batch;
  if (plan.members == 1) return slices;
  if (batch == leading || (leading.size() == 2 && batch == Dims{slices.count()})) {
    slices.members_per_batch = slices.heads;
    slices.members_per_head = 1;
  } else if (leading.size() == 2 && broadcasts_to(batch, leading)) {
    (batch.back() == 1 ? slices.members_per_batch : slices.members_per_head) = 1;
  } else {
    fail(op, "the pattern's batch shape must fit the leading axes {}, got {}", leading, batch);
  }
  return slices;
}

Tensor folded(const Context& context, const Tensor& tensor, int ndim) {
  Dims shape = tensor.shape();
  if (tensor.ndim() <= ndim) {
    const bool serves = (tensor.strides().back() == 1 || shape.back() <= 1) && is_aligned(tensor);
    shape.insert(shape.begin(), ndim - tensor.ndim(), 1);
    return (serves ? tensor : with_packed_rows(context, tensor)).broadcast_to(shape);
  }
  const auto first_kept = shape.cend() - (ndim - 1);
  shape.front() = product_of(shape.cbegin(), first_kept);
  shape.erase(shape.cbegin() + 1, first_kept);
  return packed(context, tensor).as_strided(shape, row_major_strides(shape));
}

void check_broadcast(std::string_view op, const Context& context, std::string_view name,
                     const Tensor& tensor, const Dims& shape) {
  Arguments(op, context).check_device(name, tensor.device());
  if (!broadcasts_to(tensor.shape(), shape)) {
    fail(op, "{} must broadcast to shape {}, got {}", name, shape, tensor.shape());
  }
}

Vectors view_of_vectors(const Tensor& tensor) {
  const Dims& strides = tensor.strides();
  // One type serves inputs and outputs, and kernels.h says which are written.
  return {const_cast<void*>(tensor.raw_data()), strides[0], strides[1],
          tensor.ndim() == 3 ? 1 : strides[2]};
}

}  // namespace skerry::attention
