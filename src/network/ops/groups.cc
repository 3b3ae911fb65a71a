// Reductions and norms over each run of `group` neighbouring channels.
#include <algorithm>
#include <array>

#include "network/graph/op.h"
#include "network/run/frame.h"
#include "ops/rowwise/kernels.h"

namespace skerry::nn {
namespace {

// In the order of their enum.
constexpr auto kGroupedNames = std::to_array<std::string_view>(
    {"sum", "max", "min", "norm", "softmax", "log_softmax", "layer_norm"});

class Groups final : public Op {
 public:
  explicit Groups(Attributes& attributes)
      : grouped_(static_cast<rowwise::Grouped>(std::ranges::find(kGroupedNames, attributes.op) -
                                               kGroupedNames.begin())),
        group_(attributes.size("group")),
        epsilon_(grouped_ == rowwise::Grouped::kLayerNorm ? attributes.number("epsilon") : 0) {}

  Types result_types(const Operands& operands) const override {
    operands.check_count(1);
    const RowsType& x = operands.features(0);
    if (group_ < 1 || x.channels % group_ != 0)
      operands.fail("{} channels make no groups of {}", x.channels, group_);
    return {RowsType{x.on, is_reduction(grouped_) ? x.channels / group_ : x.channels}};
  }

  Reach reach(const ReachQuery& query) const override { return query.row_wise(); }

  Kernel prepare(const Setup& /*setup*/) const override {
    return [this](Frame& frame) {
      map_groups(frame.context(), grouped_, group_, epsilon_, frame.tensor(0), frame.result());
    };
  }

  bool is_row_wise() const override { return true; }

  bool is_nonnegative(bool operands_are) const override {
    return operands_are && is_reduction(grouped_);
  }

 private:
  rowwise::Grouped grouped_;
  int64_t group_;
  double epsilon_;
};

const Registration kGroups(kGroupedNames, make_op<Groups>);

}  // namespace
}  // namespace skerry::nn
