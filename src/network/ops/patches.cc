// The steps of a point transformer: `curve_order`, `patch_attention` and `rotate_heads`.
#include <algorithm>

#include "network/graph/graph.h"
#include "network/ops/product.h"
#include "network/run/frame.h"
#include "network/run/setup.h"
#include "ops/points/curves.h"
#include "ops/points/patch_attention.h"

namespace skerry::nn {
namespace {

void check_three_axes(const Operands& operands, const SitesType& sites) {
  if (sites.axes() != 3) operands.fail("its sites must have 3 axes, got {}", sites.axes());
}

Reach along_whole_scan(const ReachQuery& query) {
  return {.span = {}, .obstacle = fmt::format("'{}' depends on where all sites lie", query.step)};
}

/// The curve's depth is that of the second operand, or else of the first, less `shift`.
class CurveOrder final : public Op {
 public:
  explicit CurveOrder(Attributes& attributes)
      : curve_(static_cast<Curve>(attributes.choice("order", points::kCurveNames))),
        shift_(attributes.has("shift") ? attributes.size("shift") : 0) {}

  Types result_types(const Operands& operands) const override {
    operands.check_count(1, 2);
    for (size_t i = 0; i < operands.size(); ++i) check_three_axes(operands, operands.sites(i));
    return {RowsType::index(operands.id(0), operands.id(0))};
  }

  Reach reach(const ReachQuery& query) const override { return along_whole_scan(query); }

  Kernel prepare(const Setup& /*setup*/) const override {
    return [this](Frame& frame) {
      frame.allow_wait("its curve follows the coordinates");
      const Context& context = frame.context();
      const int64_t depth = points::curve_depth(context, frame.level(frame.size() - 1).side.coords);
      frame.give(points::curve_order(frame.where(), context, frame.level(0).side.coords, curve_,
                                     std::max<int64_t>(depth - shift_, 0)));
    };
  }

 private:
  Curve curve_;
  int64_t shift_;
};

/// The error of such an input is several times what bfloat16 would add.
bool comes_from_int8(const Operands& operands) {
  const Node& maker = operands.maker_of(0);
  const Node& source = maker.label == "rotate_heads" ? operands.of_maker(0).maker_of(0) : maker;
  const auto* product = source.as<Product>();
  return product != nullptr && product->is_integer();
}

class PatchAttention final : public Op {
 public:
  explicit PatchAttention(Attributes& attributes)
      : heads_(attributes.size("heads")),
        patch_(attributes.size("patch")),
        scale_(attributes.number("scale")),
        shrinks_(attributes.flag("shrinks")) {
    if (heads_ < 1 || patch_ < 1) fail(attributes.where, "'heads' and 'patch' must be at least 1");
  }

  Types result_types(const Operands& operands) const override {
    operands.check_count(2);
    const RowsType& qkv = operands.features(0);
    // Any other index might leave rows unwritten.
    if (operands.maker_of(1).as<CurveOrder>() == nullptr)
      operands.fail("its second input must be a curve_order");
    operands.check_on(1, qkv.on);
    if (qkv.channels % (3 * heads_) != 0)
      operands.fail("{} channels make no 3 × {} heads", qkv.channels, heads_);
    return {RowsType{qkv.on, qkv.channels / 3}};
  }

  Reach reach(const ReachQuery& query) const override { return along_whole_scan(query); }

  Kernel prepare(const Setup& setup) const override {
    const bool may_round =
        setup.feature_dtype == DType::kBFloat16 || comes_from_int8(setup.operands);
    return [this, may_round](Frame& frame) {
      const auto patches =
          points::cut_patches(frame.context(), frame.level(0).side.coords, patch_, shrinks_);
      const Tensor out = frame.result();
      points::attend_along_curve(frame.context(),
                                 {frame.tensor(0), frame.tensor(1), heads_, scale_, out, may_round},
                                 patches);
      for (const points::Patch& patch : patches) {
        frame.flops += 4.0 *
                       static_cast<double>((patch.query_end - patch.first_query) * out.shape()[1]) *
                       static_cast<double>(patch.key_end - patch.first_key);
      }
    };
  }

 private:
  int64_t heads_;
  int64_t patch_;
  double scale_;
  bool shrinks_;
};

class RotateHeads final : public Op {
 public:
  explicit RotateHeads(Attributes& attributes)
      : heads_(attributes.size("heads")), frequencies_(attributes.numbers("frequencies")) {}

  Types result_types(const Operands& operands) const override {
    operands.check_count(1);
    const RowsType& x = operands.features(0);
    check_three_axes(operands, operands.sites_of(0));
    if (frequencies_.empty() || 6 * std::ssize(frequencies_) * heads_ > x.channels) {
      operands.fail("{} channels hold no {} heads with {} frequencies", x.channels, heads_,
                    frequencies_.size());
    }
    return {RowsType{x.on, x.channels}};
  }

  Reach reach(const ReachQuery& query) const override { return along_whole_scan(query); }
  bool may_overwrite(size_t /*operand*/) const override { return true; }

  Kernel prepare(const Setup& setup) const override {
    const Tensor table = setup.upload(frequencies_, {std::ssize(frequencies_)}, DType::kFloat32);
    return [this, table](Frame& frame) {
      points::rotate_heads(frame.context(), frame.tensor(0), frame.level(0).side.coords, heads_,
                           table, frame.result());
    };
  }

 private:
  int64_t heads_;
  std::vector<double> frequencies_;
};

const Registration kCurveOrder("curve_order", make_op<CurveOrder>);
const Registration kPatchAttention("patch_attention", make_op<PatchAttention>);
const Registration kRotateHeads("rotate_heads", make_op<RotateHeads>);

}  // namespace
}  // namespace skerry::nn
