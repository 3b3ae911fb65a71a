// `input_sites`, `input_length` and `input_rows`.
#include "network/ops/inputs.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/math.h"
#include "network/ops/map.h"
#include "network/run/frame.h"
#include "network/run/setup.h"
#include "ops/rowwise/move_rows.h"
#include "skerry/dense/copy.h"
#include "tensor/operands.h"

namespace skerry::nn {
namespace {

constexpr auto kOtherArguments =
    std::to_array<std::string_view>({"shape", "batch_size", "capacity", "runs"});

class InputSites final : public Op, public Input {
 public:
  explicit InputSites(Attributes& attributes) : Input(attributes) {
    if (attributes.has("axes")) {
      const int64_t axes = attributes.size("axes");
      if (axes < 1 || axes > kMaxListedAxes)
        fail(attributes.where, "'axes' must be from 1 to {}, got {}", kMaxListedAxes, axes);
      shape_.resize(axes);
      return;
    }
    shape_ = conv::Grid::checked(attributes.where, attributes.sizes("shape")).shape();
    if (attributes.has("margin")) margin_ = attributes.integers("margin", 0);
    needs_shape_ = attributes.has("needs_shape") && attributes.flag("needs_shape");
    is_fixed_ =
        !follows_coords() && attributes.has("fixed_shape") && attributes.flag("fixed_shape");
    past_edge_ = attributes.has("past_edge") && attributes.flag("past_edge");
  }

  bool follows_coords() const { return !margin_.empty() || needs_shape_; }
  const Dims& margin() const { return margin_; }

  Types result_types(const Operands& operands) const override {
    operands.check_count(0);
    if (!margin_.empty()) operands.check_axes("margin", margin_, shape_.size());
    const Dims shape = checked_shape(operands.where(), operands.given_shape());
    return {SitesType{.shape = shape, .past_edge = past_edge_, .input = name}};
  }

  Reach reach(const ReachQuery& /*query*/) const override { return {}; }

  Kernel prepare(const Setup& /*setup*/) const override {
    return [this](Frame& frame) {
      const Tensor coords = packed(frame.context(), frame.given(name));
      Level level{coords.shape()[0], shape_for(frame, coords)};
      level.side = {coords, level.shape, {}};
      for (int64_t& size : level.side.shape) size += past_edge_ && size < INT64_MAX ? 1 : 0;
      if (const conv::Capacity* capacity = frame.capacity()) {
        pad(frame, *capacity, level);
      } else {
        sort(frame, level);
      }
      frame.give(std::move(level));
    };
  }

 private:
  static constexpr std::string_view kOp = "Network";

  bool has_edge() const { return shape_[0] > 0; }

  /// A run's shape is that of `coords` alone.
  std::optional<Dims> replacement(const std::optional<Dims>& given) const {
    return name == "coords" ? chosen_shape(given) : std::nullopt;
  }

  Dims checked_shape(std::string_view op, const std::optional<Dims>& given) const {
    if (given && name == "coords" && given->size() != shape_.size())
      fail(op, "shape must have {} axes, got {}", shape_.size(), *given);
    const std::optional<Dims> chosen = replacement(given);
    if (chosen && is_fixed_ && *chosen != shape_) {
      fail(op, "the model's dense layers hold only on the grid {}, got shape {}", shape_, *chosen);
    }
    return chosen && has_edge() ? conv::Grid::checked(op, *chosen).shape() : shape_;
  }

  Dims shape_for(const Frame& frame, const Tensor& coords) const {
    Dims shape = checked_shape(kOp, frame.input().shape);
    if (!follows_coords() || replacement(frame.input().shape) || coords.size() == 0) return shape;
    if (needs_shape_) {
      fail(kOp,
           "give the model's shape for this input: it depends on the coordinates, by a rule that "
           "export could not follow");
    }
    frame.allow_wait("without a shape, the grid follows the coordinates");
    const conv::Box box = conv::Box::around(frame.context(), coords);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      shape[axis] = static_cast<int64_t>(
          std::clamp<__int128_t>(box.high[axis + 1] + margin_[axis], 1, INT64_MAX));
    }
    return shape;
  }

  void sort(const Frame& frame, Level& level) const {
    const Context& context = frame.context();
    const std::optional<int64_t> batch_size = frame.input().batch_size;
    Tensor& coords = level.side.coords;
    const std::string op = name == "coords" ? std::string(kOp) : std::string(frame.where());
    conv::Sites sites;
    if (has_edge()) {
      const conv::Grid grid = conv::Grid::checked(kOp, level.side.shape);
      const int64_t last_batch = std::min(batch_size.value_or(INT64_MAX) - 1, grid.last_batch());
      sites = conv::sort_sites(op, context, coords, grid, last_batch, Duplicates::kAllow);
    } else {
      sites =
          conv::sort_on(context, conv::Lattice::of(op, conv::Box::around(context, coords)), coords);
    }
    if (Buffer<int32_t> order = conv::renumber(context, sites); order.size() > 0) {
      coords = conv::take_coords(context, coords, order);
      level.order = std::make_shared<Buffer<int32_t>>(std::move(order));
    }
    level.batch_size = batch_size.value_or(sites.batches);
    level.side.sites = std::make_shared<conv::Sites>(std::move(sites));
  }

  static void pad(const Frame& frame, const conv::Capacity& capacity, Level& level) {
    level.batch_size = frame.input().batch_size.value_or(1);
    Tensor& coords = level.side.coords;
    level.box = padded_box(frame, level.side.shape, level.batch_size, coords.dtype());
    const conv::Lattice lattice = conv::Lattice::of(kOp, level.box);
    conv::Sites sites = conv::sort_padded(frame.context(), coords, lattice, capacity);
    if (level.rows > 0)
      level.order = std::make_shared<Buffer<int32_t>>(std::exchange(sites.rows, {}));
    coords = conv::coords_on(frame.context(), lattice, sites, coords.dtype());
    level.side.sites = std::make_shared<conv::Sites>(std::move(sites));
  }

  Dims shape_;
  Dims margin_;
  bool needs_shape_ = false;
  bool is_fixed_ = false;
  bool past_edge_ = false;
};

class InputLength final : public Op, public Input {
 public:
  explicit InputLength(Attributes& attributes) : Input(attributes) {}

  Types result_types(const Operands& operands) const override {
    operands.check_count(0);
    return {ListType{name}};
  }

  Reach reach(const ReachQuery& /*query*/) const override { return {}; }

  Kernel prepare(const Setup& /*setup*/) const override {
    return [this](Frame& frame) {
      frame.give(Level{frame.given(name).shape()[0], {}, frame.input().batch_size.value_or(0)});
    };
  }
};

/// The input that the sites or the list came from, or nothing.
std::string input_behind(const Type& type) {
  if (const auto* sites = std::get_if<SitesType>(&type)) return sites->input;
  if (const auto* list = std::get_if<ListType>(&type)) return list->input;
  return {};
}

/// Features are put in order, converted and taken through their first stages in one pass.
class InputRows final : public Staged, public Input {
 public:
  explicit InputRows(Attributes& attributes)
      : Input(attributes), channels_(attributes.size("channels")) {
    constexpr std::array kOthers{DType::kBool, DType::kInt64, DType::kFloat64};
    if (attributes.has("dtype")) dtype_ = read_dtype(attributes, "dtype", kOthers);
  }

  Types result_types(const Operands& operands) const override {
    const ValueId on = operands.id(0);
    if (input_behind(operands.type_of(on)).empty())
      operands.fail("it must be on the sites or the length of an input");
    RowsType type =
        stages_.result_type(operands, on, joint_channels(operands, stages_, on, channels_));
    if (dtype_) type.dtype = dtype_;
    return {type};
  }

  Reach reach(const ReachQuery& query) const override { return query.row_wise(); }

  Kernel prepare(const Setup& setup) const override {
    if (dtype_) return [this](Frame& frame) { load_as_it_is(frame); };
    const auto y =
        stages_.is_binary() ? std::optional(MapOperand(setup, 1, channels_)) : std::nullopt;
    const DeviceStages stages(setup, stages_, channels_, {}, y ? y->scales() : Values());
    return [this, y, stages](Frame& frame) {
      const Tensor given = with_dense_rows(frame.context(), matrix(frame));
      const TensorOperation operation(frame.context().stream(), name, {&given}, {});
      auto x = rowwise::RowsView::of(given);
      if (const auto& order = frame.level(0).order) x.rows = order->data();
      stages.map(frame.context(), x, y ? y->view(frame) : rowwise::RowsView(), frame.result(),
                 {{}, frame.overflow(1), frame.result_overflow()});
    };
  }

  std::shared_ptr<const Op> followed_by(const Stages& next, bool /*is_narrow*/) const override {
    const std::optional<Stages> both = stages_.then(next);
    if (!both) return nullptr;
    const auto fused = std::make_shared<InputRows>(*this);
    fused->stages_ = *both;
    return fused;
  }

  bool reads_codes(size_t /*operand*/) const override { return true; }

 private:
  Tensor matrix(const Frame& frame) const {
    return reshape(frame.context(), frame.given(name), {frame.level(0).rows, channels_});
  }

  void load_as_it_is(Frame& frame) const {
    const Context& context = frame.context();
    const Tensor own = astype(context, matrix(frame), dtype_.value_or(DType::kFloat64));
    const auto& order = frame.level(0).order;
    frame.give(order != nullptr ? rowwise::taken_rows(context, own, *order) : own);
  }

  int64_t channels_;
  std::optional<DType> dtype_;
  Stages stages_;
};

const Registration kInputSites("input_sites", make_op<InputSites>);
const Registration kInputLength("input_length", make_op<InputLength>);
const Registration kInputRows("input_rows", make_op<InputRows>);

void check_rows(std::string_view op, const Context& context, const InputInfo& info,
                const Tensor& given, int64_t rows) {
  const Arguments arguments(op, context);
  const Dims& shape = given.shape();
  if (!info.dtype) {
    check_real(op, info.name, given.dtype());
  } else if (info.dtype == DType::kFloat64) {
    check_dtype<float, double, int32_t, int64_t>(op, info.name, given.dtype());
  } else if (info.dtype == DType::kInt64) {
    check_dtype<uint8_t, int8_t, int16_t, int32_t, int64_t>(op, info.name, given.dtype());
  } else {
    check_dtype<bool>(op, info.name, given.dtype());
  }
  // A row of any other input may have several axes, or none.
  const bool is_alike = info.name != "features" && !shape.empty() && shape[0] == rows &&
                        checked_product(std::span(shape).subspan(1)) == info.channels;
  arguments.check(info.name, given, is_alike ? shape : Dims{rows, info.channels}, given.dtype());
}

}  // namespace

Signature signature_of(const Graph& graph) {
  Signature signature;
  const auto find = [&](const std::string& name) {
    return std::ranges::find(signature.entries, name,
                             [](const auto& entry) { return entry.info.name; });
  };
  for (const Node& node : graph.nodes) {
    const auto* input = node.as<Input>();
    if (input == nullptr || node.as<InputLength>() != nullptr) continue;
    if (find(input->name) != signature.entries.end())
      fail(graph.source, "two inputs are named '{}'", input->name);
    if (std::ranges::count(kOtherArguments, input->name) > 0)
      fail(graph.source, "no input may be named '{}', as an argument of a run is", input->name);
    const bool is_coords = input->name == "coords";
    if (const auto* sites = graph.type_if<SitesType>(node.results[0])) {
      const auto columns = 1 + std::ssize(sites->shape);
      signature.entries.push_back({{input->name, columns, DType::kInt32, is_coords}, {}});
      if (!is_coords) continue;
      signature.follows_coords = node.as<InputSites>()->follows_coords();
      signature.margin = node.as<InputSites>()->margin();
      signature.shape = signature.follows_coords ? Dims(sites->axes()) : sites->shape;
      continue;
    }
    const auto& rows = std::get<RowsType>(graph.values[node.results[0]].type);
    const std::string rows_of = input_behind(graph.values[rows.on].type);
    signature.entries.push_back(
        {{input->name, rows.channels, rows.dtype, rows_of == "coords"}, rows_of});
    if (is_coords && rows.dtype == DType::kFloat64) signature.shape = Dims(rows.channels - 1);
    if (input->name == "features" && rows_of == "coords" && !rows.dtype) {
      signature.domain = rows.on;
      signature.in_channels = rows.channels;
    }
  }
  if (signature.in_channels == 0 || signature.shape.empty())
    fail(graph.source, "a graph must have the inputs 'coords', and 'features' with a row for each");
  if (!graph.faintest.empty() && std::ssize(graph.faintest) != signature.in_channels)
    fail(graph.source, "'faintest' must have {} numbers", signature.in_channels);
  for (const Node& node : graph.nodes) {
    const auto* input = node.as<Input>();
    if (input != nullptr && find(input->name) == signature.entries.end())
      fail(place_of(graph.source, node.name), "no input is named '{}'", input->name);
  }
  return signature;
}

const Tensor& argument(const NetworkInput& input, const std::string& name) {
  if (name == "features") return input.features;
  return name == "coords" ? input.coords : input.others.at(name);
}

std::optional<Dims> chosen_shape(const std::optional<Dims>& shape) {
  return shape && *shape != Dims(shape->size()) ? shape : std::nullopt;
}

void check_input(std::string_view op, const Context& context, const Signature& signature,
                 const NetworkInput& input) {
  if (input.batch_size && *input.batch_size < 0)
    fail(op, "batch_size must not be negative, got {}", *input.batch_size);
  std::vector<std::string_view> others;
  for (const auto& [info, rows_of] : signature.entries) {
    if (info.name != "features" && info.name != "coords") others.emplace_back(info.name);
  }
  for (const auto& given : input.others) {
    if (std::ranges::count(others, given.first) == 0)
      fail<TypeError>(op, "there is no input '{}'; beside features and coords it takes {}",
                      given.first, others);
  }
  for (const std::string_view name : others) {
    if (!input.others.contains(std::string(name)))
      fail<TypeError>(op, "the input '{}' is missing", name);
  }
  for (const auto& [info, rows_of] : signature.entries) {
    const Tensor& given = argument(input, info.name);
    if (rows_of.empty()) {
      conv::check_coords(op, context, given, static_cast<int>(info.channels - 1));
      continue;
    }
    const Dims& lead = argument(input, rows_of).shape();
    if (lead.empty() || lead[0] > kMaxRows)
      fail(op, "{} must have 0 to {} rows, got shape {}", rows_of, kMaxRows, lead);
    check_rows(op, context, info, given, lead[0]);
  }
}

}  // namespace skerry::nn
