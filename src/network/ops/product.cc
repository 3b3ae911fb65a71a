#include "network/ops/product.h"

#include <algorithm>

#include "base/math.h"
#include "network/ops/cells.h"
#include "network/run/frame.h"
#include "network/run/setup.h"
#include "ops/maps/winograd.h"

namespace skerry::nn {
namespace {

const Registration kConv("conv", make_op<Product>);
const Registration kLinear("linear", make_op<Product>);

/// Null unless the step's pairs are a window on a map that Winograd tiles take.
std::shared_ptr<const maps::WinogradWeight> weight_for_tiles(const Setup& setup,
                                                             const conv::Packed& weight) {
  const auto* pairs = setup.operands.maker_of(1).as<CellPairsOp>();
  if (pairs == nullptr ||
      !maps::fits_tiles(pairs->window.over(setup.operands.where(), setup.operands.grid_under(0)))) {
    return nullptr;
  }
  return maps::winograd_weight(setup.context, weight);
}

}  // namespace

bool fits_epilogue(const Stages& stages, bool is_narrow) {
  return stages.function == rowwise::Function::kIdentity ||
         (stages.function == rowwise::Function::kAdd && !is_narrow);
}

const PairsType& check_paired(const Operands& operands) {
  operands.features(0);
  operands.check_on(0, operands.pairs(1).from);
  return operands.pairs(1);
}

void check_residual(const Operands& operands, size_t count, const Stages& stages, ValueId on) {
  operands.check_count(count + (stages.is_binary() ? 1 : 0));
  if (stages.is_binary()) operands.check_on(count, on);
}

Product::Product(Attributes& attributes)
    : has_pairs_(attributes.op == "conv"), weight_(attributes.tensor("weight", true)) {
  if (is_integer()) own_.scale = attributes.tensor("scale");
  own_.shift = attributes.optional_tensor("bias");
  if (attributes.has("error")) error_ = attributes.number("error");
}

std::shared_ptr<const Op> Product::through_pairs() const {
  const auto paired = std::make_shared<Product>(*this);
  paired->has_pairs_ = true;
  return paired;
}

Types Product::result_types(const Operands& operands) const {
  const RowsType& x = operands.features(0);
  const ValueId on = has_pairs_ ? check_paired(operands).to : x.on;
  check_residual(operands, residual(), stages_, on);
  Dims leading = has_pairs_ ? operands.pairs(1).kernel : Dims();
  leading.push_back(x.channels);
  if (weight_.shape.size() != leading.size() + 1 ||
      !std::equal(leading.begin(), leading.end(), weight_.shape.begin())) {
    operands.fail("'{}' must have shape [{}, out channels], got {}", weight_.name,
                  fmt::join(leading, ", "), weight_.shape);
  }
  if (is_integer() && !x.is_coded())
    operands.fail("its weight is int8, so its input must be quantised");
  if (is_integer() && checked_product(leading).value_or(INT64_MAX) > conv::kMaxIntegerTerms)
    operands.fail("an int8 sum may have at most {} terms", conv::kMaxIntegerTerms);
  own_.check(operands, weight_.shape.back());
  const RowsType type = stages_.result_type(operands, on, weight_.shape.back());
  return {tail_.is_empty() ? type : tail_.result_type(operands, on, type.channels)};
}

Reach Product::reach(const ReachQuery& query) const {
  return has_pairs_ ? query.through(0, 1) : query.row_wise();
}

Kernel Product::prepare(const Setup& setup) const {
  const int64_t channels = weight_.shape.back();
  const DeviceStages stages(setup, stages_, channels, own_.read(setup),
                            stages_.is_binary() ? setup.code_scales(residual()) : Values());
  const auto tail =
      tail_.is_empty() ? std::nullopt : std::optional(DeviceStages(setup, tail_, channels, {}));
  const auto weight = setup.tensors.weight(
      weight_.name, setup.operands.rows(0).dtype.value_or(setup.feature_dtype), stages.scales());
  const auto tiled = has_pairs_ ? weight_for_tiles(setup, *weight) : nullptr;
  return [this, stages, tail, weight, tiled](Frame& frame) {
    const Context& context = frame.context();
    const Tensor result = frame.result();
    const bool writes_parts = tail && is_integer() && !has_pairs_ && context.device() == cpu();
    const bool needs_real = tail_.quantize && !writes_parts;
    const Tensor out =
        needs_real ? Tensor::empty(context, result.shape(), DType::kFloat32) : result;
    conv::RowProduct product{
        .a = frame.tensor(0),
        .b = weight->data,
        .epilogue = stages.epilogue(stages_.is_binary() ? std::optional(frame.tensor(residual()))
                                                        : std::nullopt),
        .out = out,
        .packed = weight.get(),
        .a_overflow = frame.overflow(0),
        .residual_overflow = frame.overflow(residual()),
        .out_overflow = needs_real ? std::nullopt : frame.result_overflow()};
    const auto write_part = [&](const conv::RealPart& part) {
      if (tail) tail->map_part(part, out);
    };
    if (writes_parts) product.write_part = write_part;
    const auto finish = [&](int64_t row, int64_t rows, int64_t column, int64_t columns) {
      if (tail) tail->map_part(out, row, rows, column, columns);
    };
    int64_t products = out.shape()[0];
    if (tiled != nullptr) {
      products = maps::multiply_in_tiles(context, *frame.cell_pairs(1), *tiled, product);
    } else {
      const conv::Plan* const plan = has_pairs_ ? &frame.pairs(1) : nullptr;
      if (tail && !is_integer() && context.device() == cpu()) product.after_tile = finish;
      conv::multiply_rows(context, plan, product);
      if (plan != nullptr) products = plan->num_pairs;
    }
    if (tail && !product.after_tile && !writes_parts)
      tail->map(context, rowwise::RowsView::of(out), {}, result, {.out = frame.result_overflow()});
    frame.flops = 2.0 * static_cast<double>(products) *
                  static_cast<double>(weight->depth() * weight->columns());
  };
}

std::shared_ptr<const Op> Product::followed_by(const Stages& next, bool is_narrow) const {
  const auto fused = std::make_shared<Product>(*this);
  const std::optional<Stages> stages = stages_.then(next);
  if (stages && tail_.is_empty() && fits_epilogue(next, is_narrow) &&
      (is_integer() || !next.quantize)) {
    fused->stages_ = *stages;
    return fused;
  }
  const std::optional<Stages> tail = tail_.then(next);
  if (!tail || next.is_binary() || stages_.quantize) return nullptr;
  if (is_integer() ? has_pairs_ : next.quantize.has_value()) return nullptr;
  fused->tail_ = *tail;
  return fused;
}

}  // namespace skerry::nn
