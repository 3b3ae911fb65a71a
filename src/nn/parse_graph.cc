// From JSON to a `Graph`, with the sites and the channels of each step worked out and checked.
#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <numeric>

#include "base/math.h"
#include "base/real.h"
#include "nn/graph.h"
#include "nn/json_fields.h"
#include "nn/parse_sites.h"
#include "ops/conv/packed.h"

namespace skerry::nn {
namespace {

using Names = std::string_view;

// In the order of their enums.
constexpr auto kFunctions = std::to_array<Names>(
    {"identity", "relu",   "leaky_relu", "clamp",      "elu",      "gelu",      "gelu_tanh",
     "silu",     "mish",   "sigmoid",    "tanh",       "softplus", "hardswish", "abs",
     "exp",      "log",    "sqrt",       "reciprocal", "pow",      "add",       "subtract",
     "multiply", "divide", "maximum",    "minimum"});
constexpr auto kGrouped =
    std::to_array<Names>({"sum", "max", "min", "norm", "softmax", "log_softmax", "layer_norm"});
constexpr auto kPoolings = std::to_array<Names>({"sum", "mean", "max"});
constexpr auto kOutputKinds = std::to_array<Names>({"sparse", "rows", "dense"});
constexpr auto kOps = std::to_array<std::pair<Names, Op>>({{"conv", Op::kConv},
                                                           {"linear", Op::kLinear},
                                                           {"max_pool", Op::kMaxPool},
                                                           {"depthwise", Op::kDepthwise},
                                                           {"sum_pool", Op::kSumPool},
                                                           {"avg_pool", Op::kAvgPool},
                                                           {"global_pool", Op::kGlobalPool},
                                                           {"broadcast", Op::kBroadcast},
                                                           {"affine", Op::kAffine},
                                                           {"columns", Op::kColumns},
                                                           {"concat", Op::kConcat},
                                                           {"sparse_add", Op::kSparseAdd},
                                                           {"quantize", Op::kQuantize},
                                                           {"dense", Op::kDense},
                                                           {"reshape", Op::kReshape},
                                                           {"permute", Op::kPermute}});
static_assert(kFunctions.size() == static_cast<size_t>(Function::kMinimum) + 1);

// Of all steps together. They bound the memory and the time that a small file can make loading
// take.
constexpr int64_t kMaxTotalInputs = 2 * kMaxNetworkSteps;
constexpr int64_t kMaxTotalChannels = int64_t{1} << 24;

constexpr int64_t kMaxOutputs = 1024;

class Parser {
 public:
  explicit Parser(const TensorSource& tensors) : tensors_(tensors) {}

  Graph parse(const Json& json) {
    JsonFields top(json, tensors_.name + ": the graph is damaged");
    add_input(JsonFields(top.any("input"), tensors_.name + ": the graph's input"));
    if (top.has("sites")) add_sites(top.list("sites"));
    const Json& steps = top.list("steps");
    if (std::ssize(steps) > kMaxNetworkSteps) {
      fail(tensors_.name, "the graph has {} steps, and the limit is {}", steps.size(),
           kMaxNetworkSteps);
    }
    for (const Json& step : steps) add_step(JsonFields(step, place("step", graph_.steps.size())));
    const Json& outputs = top.list("outputs");
    if (outputs.empty() || std::ssize(outputs) > kMaxOutputs)
      fail(tensors_.name, "a graph has 1 to {} outputs, got {}", kMaxOutputs, outputs.size());
    for (const Json& output : outputs)
      add_output(JsonFields(output, place("output", graph_.outputs.size())));
    if (top.has("error")) graph_.error = top.number("error");
    top.finish();
    graph_.shapes(tensors_.name, graph_.shape);
    return std::move(graph_);
  }

 private:
  template <class Name>
  std::string place(std::string_view kind, const Name& name) const {
    return fmt::format("{}: {} '{}'", tensors_.name, kind, name);
  }

  void add_input(JsonFields fields) {
    constexpr std::array kDtypes{DType::kFloat32, DType::kFloat64, DType::kFloat16,
                                 DType::kBFloat16};
    std::array<Names, kDtypes.size()> names;
    std::ranges::transform(kDtypes, names.begin(), name_of);
    graph_.dtype = kDtypes[fields.choice("dtype", names)];
    if (fields.has("axes")) {
      const int64_t axes = fields.size("axes");
      if (axes < 1 || axes > kMaxListedAxes)
        fail(fields.where, "'axes' must be from 1 to {}, got {}", kMaxListedAxes, axes);
      graph_.shape.resize(axes);
    } else {
      graph_.shape = conv::Grid::checked(fields.where, fields.sizes("shape")).shape();
    }
    graph_.site_sets.emplace_back();
    graph_.site_names.emplace_back("input");
    append(fields, {.name = "input", .op_name = "input", .channels = fields.size("channels")});
  }

  void add_sites(const Json& listed) {
    if (std::ssize(listed) > kMaxNetworkSteps) {
      fail(tensors_.name, "the graph has {} sets of sites, and the limit is {}", listed.size(),
           kMaxNetworkSteps);
    }
    for (size_t i = 0; i < listed.size(); ++i) sites_.add_named({listed[i], place("sites", i)});
  }

  void append(const JsonFields& fields, Step step) {
    fields.finish();
    if (step.channels < 1 || step.channels > kMaxNetworkChannels) {
      fail(fields.where, "it has {} channels, and the limits are 1 and {}", step.channels,
           kMaxNetworkChannels);
    }
    total_channels_ += step.channels;
    if (total_channels_ > kMaxTotalChannels)
      fail(fields.where, "the steps so far pass the limit of {} channels in all",
           kMaxTotalChannels);
    total_inputs_ += std::ssize(step.inputs);
    if (total_inputs_ > kMaxTotalInputs)
      fail(fields.where, "the steps so far pass the limit of {} inputs in all", kMaxTotalInputs);
    if (!numbers_.emplace(step.name, graph_.steps.size()).second)
      fail(fields.where, "an earlier step has that name");
    graph_.steps.push_back(std::move(step));
  }

  int find(const JsonFields& fields, const std::string& name) const {
    const auto found = numbers_.find(name);
    if (found == numbers_.end()) {
      fail(fields.where, "it reads '{}', which is no earlier step: that is missing, or in a cycle",
           name);
    }
    return found->second;
  }

  static void name_op(JsonFields& fields, Step& step) {
    step.op_name = fields.text("op");
    if (const auto* found = std::ranges::find(kFunctions, step.op_name);
        found != kFunctions.end()) {
      step.op = Op::kFunction;
      step.function = static_cast<Function>(found - kFunctions.begin());
    } else if (found = std::ranges::find(kGrouped, step.op_name); found != kGrouped.end()) {
      step.op = Op::kGrouped;
      step.grouped = static_cast<Grouped>(found - kGrouped.begin());
    } else {
      const auto* op = std::ranges::find(kOps, step.op_name, &std::pair<Names, Op>::first);
      if (op == kOps.end()) fail(fields.where, "its op '{}' is unknown", step.op_name);
      step.op = op->second;
    }
  }

  void link_inputs(JsonFields& fields, Step& step) const {
    for (const std::string& name : fields.texts("inputs"))
      step.inputs.push_back(find(fields, name));
    const bool takes_any = step.op == Op::kConcat || step.op == Op::kSparseAdd;
    const size_t count = is_binary(step.function) ? 2 : 1;
    if (step.inputs.empty() || (!takes_any && step.inputs.size() != count))
      fail(fields.where, "{} cannot take {} inputs", step.op_name, step.inputs.size());
    const Step& first = graph_.steps[step.inputs[0]];
    for (const int number : step.inputs) {
      const Step& input = graph_.steps[number];
      if (input.is_dense() != (step.op > Op::kDense)) {
        fail(fields.where, "{} cannot take '{}', which is {}", step.op_name, input.name,
             input.is_dense() ? "dense" : "sparse");
      }
      if (input.sites != first.sites && step.op != Op::kSparseAdd)
        fail(fields.where, "'{}' and '{}' are on different sites", first.name, input.name);
    }
    step.sites = first.sites;
    step.channels = first.channels;
  }

  void add_step(JsonFields fields) {
    Step step{.name = fields.text("name"), .op_name = {}};
    fields.where = place("step", step.name);
    name_op(fields, step);
    link_inputs(fields, step);
    if (step.op == Op::kConv || step.op == Op::kMaxPool || step.is_channel_sum())
      sites_.read_window(fields, step);
    if (step.op == Op::kDepthwise) read_depthwise(fields, step);
    if (step.op == Op::kBroadcast) sites_.read_broadcast(fields, step);
    if (step.op == Op::kGlobalPool) {
      step.pooling = static_cast<Pooling>(fields.choice("pooling", kPoolings));
      sites_.move_to_batches(step);
    }
    if (step.is_product()) read_weight(fields, step);
    if (step.op == Op::kFunction) read_function(fields, step);
    if (step.op == Op::kGrouped) read_grouped(fields, step);
    if (step.op == Op::kColumns) read_columns(fields, step);
    if (step.op == Op::kConcat) join_channels(step);
    if (step.op == Op::kSparseAdd) sites_.move_to_union(fields, step);
    if (step.op == Op::kDense) read_dense(fields, step);
    if (step.op == Op::kReshape) read_reshape(fields, step);
    if (step.op == Op::kPermute) read_permute(fields, step);
    if (step.op == Op::kAffine) {
      if (fields.has("scale")) step.scale = vector(fields, "scale", step.channels);
      if (fields.has("shift")) step.shift = vector(fields, "shift", step.channels);
    }
    if (step.op == Op::kQuantize) {
      step.scale = vector(fields, "scale", step.channels);
      step.code = fields.flag("signed") ? DType::kInt8 : DType::kUInt8;
    }
    append(fields, std::move(step));
  }

  TensorInfo tensor(const JsonFields& fields, const std::string& name, bool may_be_int8) const {
    if (name.empty()) fail(fields.where, "a tensor's name is empty");
    TensorInfo info = tensors_.info(name);
    const bool is_real = info.dtype >= DType::kFloat16 && info.dtype <= DType::kFloat64;
    if (!is_real && (!may_be_int8 || info.dtype != DType::kInt8))
      fail(fields.where, "'{}' cannot have the dtype {}", name, name_of(info.dtype));
    return info;
  }

  std::string vector(JsonFields& fields, const char* key, int64_t channels) const {
    std::string name = fields.text(key);
    if (const Dims shape = tensor(fields, name, false).shape; shape != Dims{channels})
      fail(fields.where, "'{}' must have shape [{}], got {}", name, channels, shape);
    return name;
  }

  void read_weight(JsonFields& fields, Step& step) const {
    step.weight = fields.text("weight");
    const TensorInfo info = tensor(fields, step.weight, true);
    Dims leading = step.window.kernel;
    leading.push_back(step.channels);
    if (info.shape.size() != leading.size() + 1 ||
        !std::equal(leading.begin(), leading.end(), info.shape.begin())) {
      fail(fields.where, "'{}' must have shape [{}, out channels], got {}", step.weight,
           fmt::join(leading, ", "), info.shape);
    }
    step.channels = info.shape.back();
    step.is_integer = info.dtype == DType::kInt8;
    if (step.is_integer) {
      if (!graph_.steps[step.inputs[0]].code)
        fail(fields.where, "its weight is int8, so its input must be quantised");
      if (checked_product(leading).value_or(INT64_MAX) > conv::kMaxIntegerTerms)
        fail(fields.where, "an int8 sum may have at most {} terms", conv::kMaxIntegerTerms);
      step.scale = vector(fields, "scale", step.channels);
    }
    if (fields.has("bias")) step.shift = vector(fields, "bias", step.channels);
    if (fields.has("error")) step.error = fields.number("error");
  }

  void read_depthwise(JsonFields& fields, Step& step) const {
    step.weight = fields.text("weight");
    Dims wanted = step.window.kernel;
    wanted.insert(wanted.end(), {1, step.channels});
    if (const Dims shape = tensor(fields, step.weight, false).shape; shape != wanted)
      fail(fields.where, "'{}' must have shape {}, got {}", step.weight, wanted, shape);
    if (fields.has("bias")) step.shift = vector(fields, "bias", step.channels);
  }

  void read_function(JsonFields& fields, Step& step) const {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    if (step.function == Function::kLeakyRelu) step.a = fields.number("slope");
    if (step.function == Function::kElu) step.a = fields.number("alpha");
    if (step.function == Function::kSoftplus) step.a = fields.number("threshold");
    if (step.function == Function::kPow) step.a = fields.number("exponent");
    if (step.function == Function::kClamp) {
      step.a = fields.has("low") ? fields.number("low") : -kInfinity;
      step.b = fields.has("high") ? fields.number("high") : kInfinity;
    }
    if (!is_binary(step.function)) return;
    const int64_t other = graph_.steps[step.inputs[1]].channels;
    if (other != step.channels && other != 1 && step.channels != 1)
      fail(fields.where, "its inputs have {} and {} channels", step.channels, other);
    step.channels = std::max(step.channels, other);
  }

  static void read_grouped(JsonFields& fields, Step& step) {
    step.group = fields.size("group");
    if (step.group < 1 || step.channels % step.group != 0)
      fail(fields.where, "{} channels make no groups of {}", step.channels, step.group);
    if (step.grouped == Grouped::kLayerNorm) step.a = fields.number("epsilon");
    if (is_reduction(step.grouped)) step.channels /= step.group;
  }

  static void read_columns(JsonFields& fields, Step& step) {
    step.indices = fields.sizes("indices");
    for (const int64_t index : step.indices) {
      if (index >= step.channels)
        fail(fields.where, "it takes column {} of {}", index, step.channels);
    }
    step.channels = std::ssize(step.indices);
  }

  void join_channels(Step& step) const {
    step.channels = 0;
    step.code = graph_.steps[step.inputs[0]].code;
    for (const int input : step.inputs) {
      step.channels += graph_.steps[input].channels;
      if (graph_.steps[input].code != step.code) step.code.reset();
    }
  }

  void read_dense(JsonFields& fields, Step& step) const {
    if (!graph_.has_edge()) fail(fields.where, "dense needs an input with a 'shape'");
    step.channels_first = fields.flag("channels_first");
    for (size_t size = 0; size <= graph_.shape.size(); ++size)
      step.extents.push_back({1, 1U << size});
    step.extents.insert(step.channels_first ? step.extents.begin() + 1 : step.extents.end(),
                        {step.channels, 0});
  }

  void read_reshape(JsonFields& fields, Step& step) const {
    constexpr auto kSizes = std::to_array<Names>({"batch", "axis0", "axis1", "axis2", "axis3"});
    const auto refuse = [&] {
      fail(fields.where, "its shape must have the {} channels, the batch and each axis just once",
           step.channels);
    };
    Extent all;
    for (const Json& factors : fields.list("shape")) {
      if (!factors.is_array() || step.extents.size() == kMaxRank) refuse();
      Extent& extent = step.extents.emplace_back();
      for (const Json& factor : factors) {
        if (JsonFields::is_size(factor) && factor.get<int64_t>() <= step.channels) {
          extent.factor *= factor.get<int64_t>();
          all.factor *= factor.get<int64_t>();
          if (all.factor < 1 || all.factor > step.channels) refuse();
          continue;
        }
        if (!factor.is_string()) refuse();
        const auto size = std::ranges::find(kSizes, factor.get<std::string>()) - kSizes.begin();
        if ((all.sizes >> size & 1) != 0) refuse();
        extent.sizes |= 1U << size;
        all.sizes |= 1U << size;
      }
    }
    if (all != Extent{step.channels, (2U << graph_.shape.size()) - 1}) refuse();
  }

  void read_permute(JsonFields& fields, Step& step) const {
    const std::vector<Extent>& extents = graph_.steps[step.inputs[0]].extents;
    step.indices = fields.sizes("axes");
    Dims axes(extents.size());
    std::iota(axes.begin(), axes.end(), 0);
    if (!std::ranges::is_permutation(axes, step.indices))
      fail(fields.where, "'axes' must have each of its input's {} axes once", axes.size());
    for (const int64_t axis : step.indices) step.extents.push_back(extents[axis]);
  }

  void add_output(JsonFields fields) {
    const std::string name = fields.text("name");
    fields.where = place("output", name);
    const int step = find(fields, fields.text("step"));
    const auto kind = static_cast<OutputKind>(fields.choice("kind", kOutputKinds));
    if (graph_.steps[step].is_dense() != (kind == OutputKind::kDense))
      fail(fields.where, "its kind does not fit the step '{}'", graph_.steps[step].name);
    if (std::ranges::count(graph_.outputs, name, &GraphOutput::name) > 0)
      fail(fields.where, "an earlier output has that name");
    fields.finish();
    graph_.outputs.push_back({name, step, kind});
  }

  const TensorSource& tensors_;
  Graph graph_{};
  std::map<std::string, int> numbers_;
  SiteParser sites_{graph_};
  int64_t total_channels_ = 0;
  int64_t total_inputs_ = 0;
};

}  // namespace

Graph parse_graph(std::string_view text, const TensorSource& tensors) {
  return Parser(tensors).parse(parse_json(text));
}

}  // namespace skerry::nn
