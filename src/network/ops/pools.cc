// Windows that keep the channels apart: `depthwise`, `sum_pool`, `avg_pool` and `max_pool`.
#include "network/ops/product.h"
#include "network/run/frame.h"
#include "network/run/setup.h"
#include "tensor/operands.h"

namespace skerry::nn {
namespace {

class ChannelSum final : public Staged {
 public:
  explicit ChannelSum(Attributes& attributes) : averages_(attributes.op == "avg_pool") {
    if (attributes.op != "depthwise") return;
    weight_ = attributes.tensor("weight");
    own_.shift = attributes.optional_tensor("bias");
  }

  Types result_types(const Operands& operands) const override {
    const PairsType& pairs = check_paired(operands);
    const int64_t channels = operands.rows(0).channels;
    check_residual(operands, 2, stages_, pairs.to);
    Dims shape = pairs.kernel;
    shape.insert(shape.end(), {1, channels});
    if (weight_) operands.check_shape(*weight_, shape);
    own_.check(operands, channels);
    return {stages_.result_type(operands, pairs.to, channels)};
  }

  Reach reach(const ReachQuery& query) const override { return query.through(0, 1); }

  Kernel prepare(const Setup& setup) const override {
    const int64_t channels = setup.operands.rows(0).channels;
    const DeviceStages stages(setup, stages_, channels, own_.read(setup));
    std::optional<Tensor> factors;
    if (weight_)
      factors = setup.tensors.table(weight_->name, setup.feature_dtype).reshape({-1, channels});
    return [this, stages, factors](Frame& frame) {
      const auto residual = stages_.is_binary() ? std::optional(frame.tensor(2)) : std::nullopt;
      conv::sum_channels(frame.context(), frame.pairs(1), conv::Direction::kForward,
                         {frame.tensor(0), factors, stages.epilogue(residual), frame.result()},
                         averages_);
    };
  }

  std::shared_ptr<const Op> followed_by(const Stages& next, bool is_narrow) const override {
    const std::optional<Stages> both = stages_.then(next);
    if (!both || !fits_epilogue(next, is_narrow) || next.quantize) return nullptr;
    const auto fused = std::make_shared<ChannelSum>(*this);
    fused->stages_ = *both;
    return fused;
  }

 private:
  bool averages_;
  std::optional<TensorInfo> weight_;
  AffineTensors own_;
  Stages stages_;
};

class MaxPool final : public Op {
 public:
  explicit MaxPool(Attributes& /*attributes*/) {}

  Types result_types(const Operands& operands) const override {
    operands.check_count(2);
    return {RowsType{check_paired(operands).to, operands.rows(0).channels}};
  }

  Reach reach(const ReachQuery& query) const override { return query.through(0, 1); }

  Kernel prepare(const Setup& /*setup*/) const override {
    return [](Frame& frame) {
      const Context& context = frame.context();
      const Tensor out = frame.result();
      const Tensor maxima =
          out.is_contiguous() ? out : Tensor::empty(context, out.shape(), out.dtype());
      conv::max_pool(context, frame.pairs(1), packed(context, frame.tensor(0)), maxima,
                     Tensor::empty(context, out.shape(), DType::kInt32));
      if (!out.is_contiguous()) copy_elements(context.stream(), maxima, out);
    };
  }

  bool is_nonnegative(bool operands_are) const override { return operands_are; }
};

const Registration kDepthwise("depthwise", make_op<ChannelSum>);
const Registration kSumPool("sum_pool", make_op<ChannelSum>);
const Registration kAvgPool("avg_pool", make_op<ChannelSum>);
const Registration kMaxPool("max_pool", make_op<MaxPool>);

}  // namespace
}  // namespace skerry::nn
