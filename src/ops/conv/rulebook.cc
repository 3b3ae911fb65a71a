#include "skerry/conv/rulebook.h"

#include <algorithm>
#include <utility>

#include "ops/conv/lattice.h"
#include "ops/conv/plan.h"
#include "tensor/operands.h"

namespace skerry {
namespace conv {

Context building_context(const Context& context) {
  if (context.device() != cpu()) return context;
  context.stream().synchronize();
  return context.on(cpu().default_stream());
}

std::shared_ptr<const Plan> find_pairs(const Context& context, Layer layer) {
  return visit_platform(context, [&](auto on) { return make_plan(on, context, std::move(layer)); });
}

std::shared_ptr<const Plan> Plan::inverse(const Context& context) const {
  return find_pairs(context, swapped());
}

Side distinct_side(std::string_view op, const Context& context, Buffer<uint64_t> keys,
                   const Grid& grid, const Side& like, const Room& room) {
  auto sites = std::make_shared<Sites>(
      distinct_sites(context, std::move(keys), grid, like.sites->batches, room));
  Tensor coords = coords_of(op, context, *sites, grid, like.coords.dtype()).as_read_only();
  return {std::move(coords), grid.shape(), std::move(sites)};
}

Side reached_side(std::string_view op, const Context& context, const Geometry& geometry,
                  const Side& in, const Room& room) {
  auto keys = visit_platform(
      context, [&](auto on) { return reached_keys(on, context, op, geometry, *in.sites); });
  return distinct_side(op, context, std::move(keys), geometry.out(), in, room);
}

}  // namespace conv

namespace {

/// So that any stream may use the plan.
std::shared_ptr<const conv::Plan> awaited(const Context& context,
                                          std::shared_ptr<const conv::Plan> plan) {
  context.stream().synchronize();
  return plan;
}

std::shared_ptr<const conv::Plan> build(std::string_view op, const Context& caller,
                                        const Tensor& coords, const conv::Geometry& geometry,
                                        Duplicates duplicates) {
  const int ndim = geometry.in().ndim;
  conv::check_coords(op, caller, coords, ndim);
  const Context context = conv::building_context(caller);
  const Operation operation(context.stream(), op, {});

  conv::Layer layer{geometry, false, Dims(geometry.kernel, geometry.kernel + ndim), {}, {}};
  layer.in.coords = clone(context, coords).as_read_only();
  layer.in.shape = geometry.in().shape();
  const int64_t last_batch = std::min(geometry.in().last_batch(), geometry.out().last_batch());
  layer.in.sites = std::make_shared<conv::Sites>(
      conv::sort_sites(op, context, layer.in.coords, geometry.in(), last_batch, duplicates));

  layer.out = geometry.kind == conv::Kind::kSubmanifold
                  ? layer.in
                  : conv::reached_side(op, context, geometry, layer.in);
  return awaited(context, conv::find_pairs(context, std::move(layer)));
}

}  // namespace

Rulebook Rulebook::submanifold(const Context& context, const Tensor& coords, const Dims& shape,
                               const PerAxis& kernel_size, const PerAxis& dilation,
                               Duplicates duplicates) {
  constexpr std::string_view kOp = "Rulebook.submanifold";
  const auto geometry = conv::Geometry::submanifold(kOp, shape, kernel_size, dilation);
  return Rulebook(build(kOp, context, coords, geometry, duplicates));
}

Rulebook Rulebook::regular(const Context& context, const Tensor& coords, const Dims& shape,
                           const PerAxis& kernel_size, const PerAxis& stride,
                           const PerAxis& padding, const PerAxis& dilation, Duplicates duplicates) {
  constexpr std::string_view kOp = "Rulebook.regular";
  const auto geometry = conv::Geometry::regular(kOp, shape, kernel_size, stride, padding, dilation);
  return Rulebook(build(kOp, context, coords, geometry, duplicates));
}

Rulebook Rulebook::transposed(const Context& context, const Tensor& coords, const Dims& shape,
                              const PerAxis& kernel_size, const PerAxis& stride,
                              const PerAxis& padding, const PerAxis& dilation,
                              const PerAxis& output_padding, Duplicates duplicates) {
  constexpr std::string_view kOp = "Rulebook.transposed";
  const auto geometry = conv::Geometry::transposed(kOp, shape, kernel_size, stride, padding,
                                                   dilation, output_padding);
  return Rulebook(build(kOp, context, coords, geometry, duplicates));
}

Rulebook Rulebook::between(const Context& context, const Tensor& in_coords,
                           const Tensor& out_coords, const std::vector<Dims>& offsets,
                           const PerAxis& stride) {
  constexpr std::string_view kOp = "Rulebook.between";
  const Context building = conv::building_context(context);
  const Operation operation(building.stream(), kOp, {});
  const auto own = [&](std::string_view name, const Tensor& coords) {
    return clone(building, conv::free_coords(kOp, building, name, coords)).as_read_only();
  };
  const Tensor in = own("in_coords", in_coords);
  const Tensor out = same_elements(in_coords, out_coords) ? in : own("out_coords", out_coords);
  conv::Layer layer = conv::listed_layer(kOp, building, in, out, offsets, stride.values);
  return Rulebook(awaited(building, conv::find_pairs(building, std::move(layer))));
}

Rulebook Rulebook::inverse(const Context& context) const {
  Arguments("Rulebook.inverse", context).check_device("the rulebook", device());
  const Context building = conv::building_context(context);
  return Rulebook(awaited(building, plan_->inverse(building)));
}

Pairs Rulebook::pairs(const Context& context) const {
  Arguments("Rulebook.pairs", context).check_device("the rulebook", device());
  const Pairs pairs = plan_->pairs(context);
  return {pairs.starts.as_read_only(), pairs.in_rows.as_read_only(), pairs.out_rows.as_read_only()};
}

int64_t Rulebook::multiplied_pairs(const Context& context) const {
  Arguments("Rulebook.multiplied_pairs", context).check_device("the rulebook", device());
  return plan_->multiplied_pairs(context);
}

Device& Rulebook::device() const { return plan_->in.coords.device(); }
const Dims& Rulebook::kernel_size() const { return plan_->kernel_size; }
const Dims& Rulebook::in_shape() const { return plan_->in.shape; }
const Dims& Rulebook::out_shape() const { return plan_->out.shape; }
const Tensor& Rulebook::in_coords() const { return plan_->in.coords; }
const Tensor& Rulebook::out_coords() const { return plan_->out.coords; }
int64_t Rulebook::num_pairs() const { return plan_->num_pairs; }

}  // namespace skerry
