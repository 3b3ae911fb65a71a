#include "network/ops/map.h"

#include <algorithm>
#include <array>
#include <limits>

#include "network/run/frame.h"
#include "network/run/setup.h"

namespace skerry::nn {
namespace {

using rowwise::Function;

// In the order of their enum.
constexpr auto kFunctionNames = std::to_array<std::string_view>(
    {"identity", "relu",   "leaky_relu", "clamp",      "elu",      "gelu",      "gelu_tanh",
     "silu",     "mish",   "sigmoid",    "tanh",       "softplus", "hardswish", "abs",
     "exp",      "log",    "sqrt",       "reciprocal", "pow",      "add",       "subtract",
     "multiply", "divide", "maximum",    "minimum"});
static_assert(kFunctionNames.size() == static_cast<size_t>(Function::kMinimum) + 1);

Stages read_function(Attributes& attributes) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const auto function = static_cast<Function>(std::ranges::find(kFunctionNames, attributes.op) -
                                              kFunctionNames.begin());
  if (function == Function::kRelu) return {.relu = true};
  Stages stages{.function = function};
  if (function == Function::kLeakyRelu) stages.a = attributes.number("slope");
  if (function == Function::kElu) stages.a = attributes.number("alpha");
  if (function == Function::kSoftplus) stages.a = attributes.number("threshold");
  if (function == Function::kPow) stages.a = attributes.number("exponent");
  if (function == Function::kClamp) {
    stages.a = attributes.has("low") ? attributes.number("low") : -kInfinity;
    stages.b = attributes.has("high") ? attributes.number("high") : kInfinity;
  }
  return stages;
}

const Registration kFunctions(kFunctionNames, make_op<Map>);
const Registration kAffine("affine", make_op<Map>);
const Registration kBatchNorm("batch_norm", make_op<Map>);
const Registration kColumns("columns", make_op<Map>);
const Registration kQuantize("quantize", make_op<Map>);

}  // namespace

Map::Map(Attributes& attributes) {
  if (attributes.op == "affine") {
    stages_.affines = {{attributes.optional_tensor("scale"), attributes.optional_tensor("shift")}};
  } else if (attributes.op == "batch_norm") {
    stages_.affines = {{attributes.optional_tensor("scale"), attributes.optional_tensor("shift"),
                        attributes.tensor("mean"), attributes.tensor("variance"),
                        attributes.number("epsilon")}};
  } else if (attributes.op == "columns") {
    columns_ = attributes.sizes("indices");
  } else if (attributes.op == "quantize") {
    stages_.quantize = {attributes.tensor("scale"), attributes.flag("signed")};
  } else {
    stages_ = read_function(attributes);
  }
}

int64_t joint_channels(const Operands& operands, const Stages& stages, ValueId on,
                       int64_t channels) {
  operands.check_count(stages.is_binary() ? 2 : 1);
  if (!stages.is_binary()) return channels;
  const int64_t other = operands.features(1).channels;
  operands.check_on(1, on);
  if (other != channels && other != 1 && channels != 1)
    operands.fail("its inputs have {} and {} channels", channels, other);
  return std::max(channels, other);
}

Types Map::result_types(const Operands& operands) const {
  const RowsType& x = operands.features(0);
  for (const int64_t index : columns_.value_or(Dims())) {
    if (index >= x.channels) operands.fail("it takes column {} of {}", index, x.channels);
  }
  const int64_t taken = columns_ ? std::ssize(*columns_) : x.channels;
  return {stages_.result_type(operands, x.on, joint_channels(operands, stages_, x.on, taken))};
}

MapOperand::MapOperand(const Setup& setup, size_t operand, int64_t channels,
                       std::optional<Dims> columns)
    : operand_(operand), scales_(setup.code_scales(operand)) {
  if (!columns && setup.operands.rows(operand).channels != channels) columns = Dims(channels, 0);
  if (!columns) return;
  columns_ = Tensor::from_values(
      setup.context, std::vector<int32_t>(columns->begin(), columns->end()), {channels});
  if (scales_.empty()) return;
  const Values all = std::exchange(scales_, {});
  for (const int64_t column : *columns) scales_.push_back(all[column]);
}

rowwise::RowsView MapOperand::view(const Frame& frame) const {
  auto rows = rowwise::RowsView::of(frame.tensor(operand_));
  if (columns_) rows.columns = columns_->data<int32_t>();
  return rows;
}

Kernel Map::prepare(const Setup& setup) const {
  const int64_t channels = std::get<RowsType>(setup.result).channels;
  const MapOperand x(setup, 0, channels, columns_);
  const auto y = stages_.is_binary() ? std::optional(MapOperand(setup, 1, channels)) : std::nullopt;
  const DeviceStages stages(setup, stages_, channels, {x.scales()}, y ? y->scales() : Values());
  return [=](Frame& frame) {
    stages.map(frame.context(), x.view(frame), y ? y->view(frame) : rowwise::RowsView(),
               frame.result(), {frame.overflow(0), frame.overflow(1), frame.result_overflow()});
  };
}

std::shared_ptr<const Op> Map::followed_by(const Stages& next, bool /*is_narrow*/) const {
  const std::optional<Stages> both = stages_.then(next);
  return both ? std::make_shared<Map>(*both, columns_) : nullptr;
}

bool Map::is_nonnegative(bool operands_are) const {
  using enum Function;
  const Function function = stages_.function;
  const bool keeps_signs = function == kIdentity || function == kAdd || function == kMultiply;
  return stages_.relu || function == kSigmoid || function == kAbs ||
         (function == kClamp && stages_.a >= 0 && stages_.b >= 0) ||
         (keeps_signs && stages_.affines.empty() && operands_are);
}

}  // namespace skerry::nn
