#include "ops/conv/cuda/plan.h"

#include <memory>
#include <utility>
#include <vector>

#include "skerry/runtime/transfer.h"
#include "tensor/operands.h"

namespace skerry::conv {

CudaPlan::CudaPlan(const Context& context, Layer layer)
    : Plan(std::move(layer)),
      lists_(list_pairs(context, *this)),
      forward_(tile_pairs(context, *this, lists_, Direction::kForward)) {
  num_pairs = lists_.in_rows.size();
  if (out.sites->is_padded) return;
  // Among distinct sites, i meets o at an offset just when o meets i at the opposite one.
  if (geometry.kind != Kind::kSubmanifold || has_repeats(context, *in.sites)) {
    backward_ = tile_pairs(context, *this, lists_, Direction::kBackward);
  }
}

CudaPlan::CudaPlan(const Context& context, Layer layer, Pairs lists)
    : Plan(std::move(layer)),
      lists_(std::move(lists)),
      forward_(tile_pairs(context, *this, lists_, Direction::kForward)) {
  num_pairs = lists_.in_rows.size();
}

TileView CudaPlan::tiles(Direction direction) const {
  const bool is_backward = direction == Direction::kBackward;
  const MaskTiles& own = is_backward && backward_ ? *backward_ : forward_;
  return {.first_steps = own.first_steps.data(),
          .steps = own.steps.data(),
          .sources = own.sources.data(),
          .source_count = own.sources.size(),
          .targets = own.targets.data(),
          .target_count = own.targets.size(),
          .is_mirrored = is_backward && !backward_};
}

Pairs CudaPlan::pairs(const Context& context) const {
  // Copies, since kernels trust the lists and not every consumer of a tensor honours read-only.
  return {clone(context, lists_.starts), clone(context, lists_.in_rows),
          clone(context, lists_.out_rows)};
}

int64_t CudaPlan::multiplied_pairs(const Context& context) const {
  std::vector<Step> steps(forward_.steps.size());
  copy(context.stream(), forward_.steps.const_view(), steps);
  int64_t bands = 0;
  for (const Step& step : steps) {
    for (int band = 0; band < kBandsPerTile; ++band) bands += step.has_band(band) ? 1 : 0;
  }
  return bands * kSlotsPerBand;
}

std::shared_ptr<const Plan> make_plan(OnCuda /*on*/, const Context& context, Layer layer) {
  return std::make_shared<CudaPlan>(context, std::move(layer));
}

}  // namespace skerry::conv
