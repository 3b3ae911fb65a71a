#pragma once

#include "base/lazy.h"
#include "ops/conv/cpu/tiles.h"
#include "ops/conv/kernels.h"
#include "ops/conv/plan.h"

namespace skerry::conv {

/// Forward needs only the tiles by output. The layouts for training are made on first use, in the
/// calling thread, so that no stream is waited for.
class CpuPlan final : public Plan {
 public:
  CpuPlan(Layer layer, Tiles forward);

  static const CpuPlan& of(const Plan& plan) { return static_cast<const CpuPlan&>(plan); }

  /// Their targets are the outputs going forward, and the inputs going backward.
  const Tiles& tiles(const Context& context, Direction direction) const;

  /// Their sources are the inputs.
  const OffsetLists& lists(const Context& context) const;

  Pairs pairs(const Context& context) const override;
  std::shared_ptr<const Plan> inverse(const Context& context) const override;

 private:
  Tiles forward_;
  Lazy<Tiles> backward_;
  Lazy<OffsetLists> lists_;
};

}  // namespace skerry::conv
