// Reductions and norms over each run of `group` neighbouring channels.
#include <algorithm>
#include <array>

#include "network/ops/product.h"
#include "network/run/frame.h"
#include "network/run/setup.h"
#include "ops/rowwise/kernels.h"

namespace skerry::nn {
namespace {

// In the order of their enum.
constexpr auto kGroupedNames = std::to_array<std::string_view>(
    {"sum", "max", "min", "norm", "softmax", "log_softmax", "layer_norm"});

class Groups final : public Staged {
 public:
  explicit Groups(Attributes& attributes)
      : grouped_(static_cast<rowwise::Grouped>(std::ranges::find(kGroupedNames, attributes.op) -
                                               kGroupedNames.begin())),
        group_(attributes.size("group")),
        epsilon_(grouped_ == rowwise::Grouped::kLayerNorm ? attributes.number("epsilon") : 0) {}

  Types result_types(const Operands& operands) const override {
    const RowsType& x = operands.features(0);
    check_residual(operands, 1, stages_, x.on);
    if (group_ < 1 || x.channels % group_ != 0)
      operands.fail("{} channels make no groups of {}", x.channels, group_);
    const int64_t channels = is_reduction(grouped_) ? x.channels / group_ : x.channels;
    return {stages_.result_type(operands, x.on, channels)};
  }

  Reach reach(const ReachQuery& query) const override { return query.row_wise(); }

  Kernel prepare(const Setup& setup) const override {
    if (grouped_ == rowwise::Grouped::kLayerNorm) return prepare_norm(setup);
    return [this](Frame& frame) {
      map_groups(frame.context(), grouped_, group_, 0, frame.tensor(0), frame.result());
    };
  }

  std::shared_ptr<const Op> followed_by(const Stages& next, bool is_narrow) const override {
    const std::optional<Stages> both = stages_.then(next);
    if (!both || is_narrow || grouped_ != rowwise::Grouped::kLayerNorm) return nullptr;
    const auto fused = std::make_shared<Groups>(*this);
    fused->stages_ = *both;
    return fused;
  }

  bool reads_codes(size_t operand) const override { return operand > 0; }
  bool may_overwrite(size_t operand) const override { return operand > 0; }
  bool is_row_wise() const override { return true; }

  bool is_nonnegative(bool operands_are) const override {
    return operands_are && is_reduction(grouped_);
  }

 private:
  Kernel prepare_norm(const Setup& setup) const {
    const int64_t channels = setup.operands.rows(0).channels;
    const DeviceStages stages(setup, stages_, channels, {},
                              stages_.is_binary() ? setup.code_scales(1) : Values());
    const bool is_one_pass = setup.context.device() == cpu() && group_ == channels &&
                             channels <= rowwise::kLongestBlock && epsilon_ >= 0;
    return [this, stages, is_one_pass](Frame& frame) {
      const Context& context = frame.context();
      const Tensor& x = frame.tensor(0);
      const Tensor out = frame.result();
      const auto y =
          stages_.is_binary() ? rowwise::RowsView::of(frame.tensor(1)) : rowwise::RowsView();
      const rowwise::MapOverflows overflows{.y = frame.overflow(1), .out = frame.result_overflow()};
      if (is_one_pass) return stages.map_standardised(context, epsilon_, x, y, out, overflows);
      const bool needs_room = stages_.is_binary() || stages_.quantize;
      const Tensor norm = needs_room ? Tensor::empty(context, x.shape(), x.dtype()) : out;
      map_groups(context, grouped_, group_, epsilon_, x, norm);
      if (!stages_.is_empty()) stages.map(context, rowwise::RowsView::of(norm), y, out, overflows);
    };
  }

  rowwise::Grouped grouped_;
  int64_t group_;
  double epsilon_;
  Stages stages_;  // Only after a layer norm.
};

const Registration kGroups(kGroupedNames, make_op<Groups>);

}  // namespace
}  // namespace skerry::nn
