#include "network/format/graph_json.h"

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "network/ops/inputs.h"

namespace skerry::nn {
namespace {

// In the order of their enum.
constexpr auto kOutputKinds = std::to_array<std::string_view>({"sparse", "rows", "dense"});

// Of all steps together. They bound the memory and the time that a small file can make loading
// take.
constexpr int64_t kMaxAllSteps = 5 * kMaxNetworkSteps;
constexpr int64_t kMaxTotalInputs = 16 * kMaxNetworkSteps;
constexpr int64_t kMaxTotalChannels = int64_t{1} << 24;

constexpr int64_t kMaxOutputs = 1024;

class Reader {
 public:
  Reader(const TensorSource& tensors, DType dtype)
      : tensors_(tensors), graph_{tensors.name, dtype} {}

  Graph read(JsonFields& top) {
    const Json& steps = top.list("steps");
    if (std::ssize(steps) > kMaxAllSteps)
      fail(graph_.source, "the graph has {} steps, and the limit is {}", steps.size(),
           kMaxAllSteps);
    for (const Json& step : steps) add_step(step);
    const Json& outputs = top.list("outputs");
    if (outputs.empty() || std::ssize(outputs) > kMaxOutputs)
      fail(graph_.source, "a graph has 1 to {} outputs, got {}", kMaxOutputs, outputs.size());
    for (const Json& output : outputs) add_output(output);
    if (top.has("error")) graph_.error = top.number("error");
    if (top.has("faintest")) graph_.faintest = top.numbers("faintest");
    top.finish();
    return std::move(graph_);
  }

 private:
  ValueId find(const JsonFields& fields, const std::string& name) const {
    const auto found = numbers_.find(name);
    if (found == numbers_.end())
      fail(fields.where, "it reads '{}', which is no earlier step: that is missing, or in a cycle",
           name);
    return found->second;
  }

  void add_step(const Json& step) {
    JsonFields fields(step, place_of(graph_.source, std::to_string(graph_.nodes.size())));
    const std::string name = fields.text("name");
    fields.where = place_of(graph_.source, name);
    Json attributes = step;
    for (const char* key : {"name", "op", "inputs", "results"}) attributes.erase(key);
    Node node = Node::make(name, fields.text("op"), std::move(attributes), tensors_);
    if (fields.has("inputs")) {
      for (const std::string& input : fields.texts("inputs"))
        node.inputs.push_back(find(fields, input));
    }
    const auto results = fields.has("results") ? fields.texts("results") : std::vector{name};
    const Node& added = graph_.add(std::move(node), results);
    for (size_t i = 0; i < results.size(); ++i) {
      if (!numbers_.emplace(results[i], added.results[i]).second)
        fail(fields.where, "an earlier step has the name '{}'", results[i]);
    }
    count(fields.where, added);
  }

  void count(std::string_view where, const Node& node) {
    const auto add = [&](int64_t& total, int64_t more, int64_t limit, std::string_view what) {
      total += more;
      if (total > limit) fail(where, "the steps so far pass the limit of {} {}", limit, what);
    };
    add(inputs_, std::ssize(node.inputs), kMaxTotalInputs, "inputs in all");
    const auto* rows = graph_.type_if<RowsType>(node.results[0]);
    if (rows == nullptr || !rows->is_real()) return;
    add(channels_, rows->channels, kMaxTotalChannels, "channels in all");
    add(features_, node.as<Input>() == nullptr ? 1 : 0, kMaxNetworkSteps, "that give features");
  }

  void add_output(const Json& output) {
    JsonFields fields(output, fmt::format("{}: output '{}'", graph_.source, graph_.outputs.size()));
    const std::string name = fields.text("name");
    fields.where = fmt::format("{}: output '{}'", graph_.source, name);
    GraphOutput read{name, find(fields, fields.text("value")),
                     static_cast<OutputKind>(fields.choice("kind", kOutputKinds))};
    if (fields.has("row_shape")) read.row_shape = fields.sizes("row_shape");
    fields.finish();
    graph_.add_output(std::move(read));
  }

  const TensorSource& tensors_;
  Graph graph_;
  std::map<std::string, ValueId> numbers_;
  int64_t inputs_ = 0;
  int64_t channels_ = 0;
  int64_t features_ = 0;
};

}  // namespace

Graph read_graph(std::string_view text, const TensorSource& tensors) {
  constexpr std::array kDtypes{DType::kFloat32, DType::kFloat64, DType::kFloat16, DType::kBFloat16};
  Json json = parse_json(text);
  if (json.is_object() && !json.contains("version")) json = upgrade_graph(json, tensors.name);
  JsonFields top(json, tensors.name + ": the graph is damaged");
  if (const int64_t version = top.size("version"); version != kNetworkFormat) {
    fail(tensors.name, "the graph has version {}, and this Skerry reads up to version {}", version,
         kNetworkFormat);
  }
  return Reader(tensors, read_dtype(top, "dtype", kDtypes)).read(top);
}

std::string write_graph(const Graph& graph) {
  const auto names_of = [&](const std::vector<ValueId>& values) {
    std::vector<std::string> names(values.size());
    std::ranges::transform(values, names.begin(),
                           [&](ValueId value) { return graph.values[value].name; });
    return names;
  };
  Json json{{"version", kNetworkFormat}, {"dtype", name_of(graph.dtype)}};
  for (const Node& node : graph.nodes) {
    Json& step = json["steps"].emplace_back(*node.attributes);
    step.update({{"name", node.name}, {"op", node.label}});
    if (!node.inputs.empty()) step["inputs"] = names_of(node.inputs);
    if (const auto results = names_of(node.results); results != std::vector{node.name})
      step["results"] = results;
  }
  for (const GraphOutput& output : graph.outputs) {
    Json& entry =
        json["outputs"].emplace_back(Json{{"name", output.name},
                                          {"value", graph.values[output.value].name},
                                          {"kind", kOutputKinds[static_cast<int>(output.kind)]}});
    if (output.row_shape) entry["row_shape"] = *output.row_shape;
  }
  if (graph.error) json["error"] = *graph.error;
  if (!graph.faintest.empty()) json["faintest"] = graph.faintest;
  return json.dump();
}

}  // namespace skerry::nn
