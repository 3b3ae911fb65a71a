// What a `Pattern` holds: its entries, and for each device that has used it, their layouts.
#pragma once

#include <cstdint>
#include <memory>

#include "base/lazy.h"
#include "ops/attention/gpu_plan.h"
#include "skerry/attention/pattern.h"

namespace skerry::attention {

class Plan : public PatternShape {
 public:
  Plan(PatternShape shape, Runs stored, Pattern::Recipe made_from = {});
  Plan(PatternShape shape, std::unique_ptr<const GpuPlan> on_gpu);
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  ~Plan();

  // These are made on first use, in the calling thread, and last as long as the plan. A GPU's
  // are ready for the work that the caller queues next, and the host does not wait for them.
  const EntryOrder& order(const Context& context) const;
  const Layout& layout(const Context& context, Lines lines,
                       Engines engines = Engines::kTilesAndLists) const;

  /// The first call fetches those of a pattern that was built on a GPU.
  const Runs& runs() const { return *shared_runs(); }

  int64_t size() const { return members * nnz; }

  const int64_t nnz;
  const Pattern::Recipe recipe;

 private:
  struct OnDevice;
  const OnDevice& on_device(const Context& context) const;
  const std::shared_ptr<const Runs>& shared_runs() const;
  bool was_built_on(const Device& device) const { return on_gpu_ && on_gpu_->device() == device; }

  std::unique_ptr<const GpuPlan> on_gpu_;
  Lazy<std::shared_ptr<const Runs>> runs_;
  std::unique_ptr<Lazy<OnDevice>> first_device_;
};

}  // namespace skerry::attention
