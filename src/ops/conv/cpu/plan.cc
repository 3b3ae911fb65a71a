#include "ops/conv/cpu/plan.h"

#include <utility>

namespace skerry::conv {
namespace {

Tiles forward_tiles(const Context& context, const Layer& layer) {
  Geometry geometry = layer.geometry;
  if (layer.out_is_coarse()) return join(context, geometry, layer.out, layer.in, Repeats::kShare);
  if (geometry.kind == Kind::kSubmanifold) {
    // Its inverse is the same window, mirrored.
    for (int axis = 0; axis < geometry.fine.ndim; ++axis) {
      geometry.padding[axis] = -geometry.padding[axis];
      geometry.dilation[axis] = -geometry.dilation[axis];
    }
    return join(context, geometry, layer.out, layer.in, Repeats::kShare);
  }
  const Tiles by_input = join(context, geometry, layer.in, layer.out, Repeats::kSkip);
  return swap_roles(context, list_by_offset(context, by_input), layer.out.sites, Repeats::kShare);
}

Context inline_context(const Context& context) { return context.on(cpu().default_stream()); }

}  // namespace

CpuPlan::CpuPlan(Layer layer, Tiles forward)
    : Plan(std::move(layer)), forward_(std::move(forward)) {
  num_pairs = forward_.sources.size();
}

const Tiles& CpuPlan::tiles(const Context& context, Direction direction) const {
  if (direction == Direction::kForward) return forward_;
  return backward_.get([&] {
    return swap_roles(inline_context(context), lists(context), in.sites, Repeats::kSkip);
  });
}

const OffsetLists& CpuPlan::lists(const Context& context) const {
  return lists_.get([&] { return list_by_offset(inline_context(context), forward_); });
}

Pairs CpuPlan::pairs(const Context& context) const {
  const auto copy_of = [&](const auto& buffer) {
    return Tensor::from_values(inline_context(context), std::span(buffer.data(), buffer.size()),
                               {buffer.size()});
  };
  const OffsetLists& all = lists(context);
  return {copy_of(all.starts), copy_of(all.sources), copy_of(all.targets)};
}

std::shared_ptr<const Plan> CpuPlan::inverse(const Context& context) const {
  if (geometry.kind != Kind::kRegular || inverted || has_repeats(context, *out.sites))
    return Plan::inverse(context);
  // The coarse sites are distinct, so these are the pairs that a new search would find.
  return std::make_shared<CpuPlan>(
      swapped(), swap_roles(context, list_by_offset(context, forward_), in.sites, Repeats::kShare));
}

std::shared_ptr<const Plan> make_plan(OnCpu /*on*/, const Context& context, Layer layer) {
  Tiles forward = forward_tiles(context, layer);
  return std::make_shared<CpuPlan>(std::move(layer), std::move(forward));
}

}  // namespace skerry::conv
