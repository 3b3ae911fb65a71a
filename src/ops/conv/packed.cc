#include "ops/conv/packed.h"

#include <functional>
#include <numeric>

#include "base/check.h"
#include "base/real.h"
#include "ops/conv/plan.h"
#include "skerry/conv/sparse_conv.h"
#include "tensor/layout.h"
#include "tensor/operands.h"

namespace skerry {
namespace conv {

Tensor by_offset(const Context& context, const Tensor& weight) {
  const Dims& given = weight.shape();
  const Dims shape{std::accumulate(given.begin(), given.end() - 2, int64_t{1}, std::multiplies()),
                   given[given.size() - 2], given.back()};
  const bool is_usable = context.device() == cpu() && is_aligned(weight) &&
                         reshaped_strides(given, weight.strides(), shape);
  return (is_usable ? weight : packed(context, weight)).reshape(shape);
}

std::shared_ptr<const Packed> pack(const Context& context, const Tensor& weight, DType features) {
  const Context building = building_context(context);
  const Tensor matrices = by_offset(building, weight);
  auto result = std::make_shared<Packed>(
      Packed{weight.shape(), matrices.shape()[0], weight.dtype(), features});
  const TensorOperation operation(building.stream(), "PackedWeight", {&matrices}, {});
  visit_platform(building, [&](auto on) { pack(on, building, matrices, *result); });
  return result;
}

Tensor unpack(const Context& context, const Packed& packed) {
  const Context building = building_context(context);
  Tensor weight = Tensor::empty(building, packed.shape, packed.dtype);
  if (weight.size() == 0) return weight;
  const TensorOperation operation(building.stream(), "PackedWeight", {&packed.data}, {&weight});
  visit_platform(building,
                 [&](auto on) { unpack(on, building, packed, by_offset(building, weight)); });
  return weight;
}

}  // namespace conv

PackedWeight::PackedWeight(const Context& context, const Tensor& weight) {
  constexpr std::string_view kOp = "PackedWeight";
  Arguments(kOp, context).check_device("weight", weight.device());
  check_real(kOp, "weight", weight.dtype());
  if (weight.ndim() < 3 || weight.ndim() > kMaxSpatialAxes + 2) {
    fail(kOp, "weight must have shape [*kernel size, in channels, out channels], got {}",
         weight.shape());
  }
  packed_ = conv::pack(context, weight, weight.dtype());
  context.stream().synchronize();
}

Tensor PackedWeight::unpack(const Context& context) const {
  Arguments("PackedWeight.unpack", context).check_device("the weight", device());
  return conv::unpack(context, *packed_);
}

const Dims& PackedWeight::shape() const { return packed_->shape; }
DType PackedWeight::dtype() const { return packed_->dtype; }
Device& PackedWeight::device() const { return packed_->data.device(); }

}  // namespace skerry
