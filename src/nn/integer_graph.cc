#include "nn/integer_graph.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "nn/row_kernels.h"
#include "skerry/dense/copy.h"

namespace skerry::nn {
namespace {

/// A channel that the samples hardly used may wake up on another input. So its range is at least
/// this share of a typical channel's.
constexpr float kLeastShareOfRange = 0.125F;

/// Which steps give no negative value, whatever the input. Their codes need no sign.
std::vector<bool> find_unsigned(const Graph& graph) {
  using enum Function;
  std::vector<bool> found;
  for (const Step& step : graph.steps) {
    const Function function = step.function;
    const bool selects = step.op == Op::kConcat || step.op == Op::kColumns ||
                         step.op == Op::kMaxPool || step.op == Op::kSparseAdd || function == kAdd ||
                         function == kMultiply ||
                         (step.op == Op::kGrouped && is_reduction(step.grouped));
    found.push_back(function == kRelu || function == kSigmoid || function == kAbs ||
                    (function == kClamp && step.a >= 0 && step.b >= 0) ||
                    (selects && std::ranges::all_of(step.inputs, [&](int i) { return found[i]; })));
  }
  return found;
}

/// Whether a concatenation's codes are its parts', which are then never real.
bool joins_codes(const Step& step, const std::vector<bool>& is_unsigned) {
  return step.op == Op::kConcat && std::ranges::all_of(step.inputs, [&](int part) {
           return is_unsigned[part] == is_unsigned[step.inputs[0]];
         });
}

std::set<int> add_parts(const Graph& graph, std::set<int> steps) {
  const std::vector<bool> is_unsigned = find_unsigned(graph);
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    const Step& whole = graph.steps[*step];
    if (joins_codes(whole, is_unsigned)) steps.insert(whole.inputs.begin(), whole.inputs.end());
  }
  return steps;
}

template <class Products>
std::set<int> read_by(const Graph& graph, const Products& products) {
  std::set<int> steps;
  for (const int product : products) steps.insert(graph.steps[product].inputs[0]);
  return add_parts(graph, std::move(steps));
}

std::vector<float> scales_for(std::vector<float> ranges, bool is_unsigned, bool is_input) {
  std::vector<float> used = ranges;
  std::erase(used, 0.0F);
  std::ranges::sort(used);
  const float typical = used.empty() ? 1 : used[used.size() / 2];
  for (float& range : ranges) {
    // The input's channels have units of their own.
    if (range == 0 || !is_input) range = std::max(range, typical * kLeastShareOfRange);
    range = std::clamp(range / (is_unsigned ? 255.0F : 127.0F), 0x1p-100F, 0x1p100F);
  }
  return ranges;
}

Tensor vector_of(const std::vector<float>& values) {
  return Tensor::from_values(Context(), values, {std::ssize(values)});
}

}  // namespace

std::vector<int> steps_to_measure(const Graph& graph, const std::vector<int>& products) {
  const std::vector<bool> is_unsigned = find_unsigned(graph);
  std::vector<int> steps;
  for (const int step : read_by(graph, products)) {
    if (!joins_codes(graph.steps[step], is_unsigned)) steps.push_back(step);
  }
  return steps;
}

IntegerGraph::IntegerGraph(const Model& model, std::map<std::string, Tensor> tensors,
                           const std::vector<int>& products, const Ranges& ranges)
    : graph_(model.graph), json_(parse_json(model.graph_json)), tensors_(std::move(tensors)) {
  for (const Step& step : graph_.steps) names_.insert(step.name);
  for (const auto& entry : tensors_) names_.insert(entry.first);
  const std::vector<bool> is_unsigned = find_unsigned(graph_);
  for (const int number : read_by(graph_, products)) {
    const Step& step = graph_.steps[number];
    Codes& codes = codes_[number];
    codes.step["name"] = fresh(step.name + "/codes");
    if (joins_codes(step, is_unsigned)) {
      codes.step["op"] = "concat";
      for (const int part : step.inputs) {
        const Codes& given = codes_.at(part);
        codes.step["inputs"].push_back(given.step["name"]);
        codes.scales.insert(codes.scales.end(), given.scales.begin(), given.scales.end());
      }
      continue;
    }
    codes.scales = scales_for(ranges.at(number), is_unsigned[number], number == 0);
    const std::string scale = fresh(step.name + "/scale");
    tensors_[scale] = vector_of(codes.scales);
    codes.step.update({{"op", "quantize"},
                       {"inputs", Json::array({step.name})},
                       {"scale", scale},
                       {"signed", !is_unsigned[number]}});
  }
  for (const int product : products) add_twin(product);
}

std::string IntegerGraph::fresh(std::string name) {
  while (!names_.insert(name).second) name += "'";
  return name;
}

// The input's scales go into the weight, so that each of its channels can have its own.
void IntegerGraph::add_twin(int product) {
  const Step& step = graph_.steps[product];
  const Codes& input = codes_.at(step.inputs[0]);
  const Tensor real = astype(Context(), tensors_.at(step.weight), DType::kFloat32);
  const int64_t columns = step.channels;
  const int64_t rows = real.size() / columns;
  float* const values = real.mutable_data<float>();
  std::vector<float> scales(columns, 0x1p-100F);
  for (int64_t row = 0; row < rows; ++row) {
    const float factor = input.scales[row % std::ssize(input.scales)];
    // Small pairs cost a fraction of a bit, and make x86 without VNNI a third faster.
    const bool ends_pair = row % std::ssize(input.scales) % 2 == 1;
    for (int64_t c = 0; c < columns; ++c) {
      const float value = values[row * columns + c] *= factor;
      const float pair = ends_pair ? value + values[(row - 1) * columns + c] : 0;
      scales[c] = std::max({scales[c], std::abs(value) / 127, std::abs(pair) / 127});
    }
  }
  const Tensor codes = Tensor::empty(Context(), real.shape(), DType::kInt8);
  int8_t* const to = codes.mutable_data<int8_t>();
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t c = 0; c < columns; ++c)
      to[row * columns + c] = to_code<int8_t>(values[row * columns + c] / scales[c]);
  }
  Json& twin = twins_[product] = step_json(product);
  twin["inputs"][0] = input.step["name"];
  twin["weight"] = fresh(step.weight + "/int8");
  twin["scale"] = fresh(step.weight + "/scale");
  tensors_[twin["weight"]] = codes;
  tensors_[twin["scale"]] = vector_of(scales);
}

Json IntegerGraph::with(const std::set<int>& chosen) const {
  const std::set<int> coded = read_by(graph_, chosen);
  const auto count = static_cast<int>(graph_.steps.size());
  // A residual connection reads codes too, unless the real values are needed anyway.
  std::vector<bool> stays_real(count);
  for (const GraphOutput& output : graph_.outputs) stays_real[output.step] = true;
  const auto is_replaced = [&](int number) {
    return coded.contains(number) && codes_.at(number).step["op"] == "concat" &&
           !stays_real[number];
  };
  for (int number = count; number-- > 1;) {
    const Step& step = graph_.steps[number];
    if (chosen.contains(number) || step.function == Function::kAdd || is_replaced(number)) continue;
    for (const int input : step.inputs) stays_real[input] = true;
  }
  Json steps = Json::array();
  for (int number = 0; number < count; ++number) {
    const Step& step = graph_.steps[number];
    if (number > 0 && !is_replaced(number))
      steps.push_back(chosen.contains(number) ? twins_.at(number) : step_json(number));
    for (int i = 0; step.function == Function::kAdd && i < 2; ++i) {
      if (coded.contains(step.inputs[i]) && !stays_real[step.inputs[i]])
        steps.back()["inputs"][i] = codes_.at(step.inputs[i]).step["name"];
    }
    if (coded.contains(number)) steps.push_back(codes_.at(number).step);
  }
  Json graph = json_;
  graph["steps"] = std::move(steps);
  return graph;
}

Json IntegerGraph::beside(std::span<const std::vector<int>> chains) {
  Json graph = json_;
  Json& steps = graph["steps"];
  for (const auto& entry : codes_) steps.push_back(entry.second.step);
  graph["outputs"] = Json::array();
  for (const std::vector<int>& chain : chains) {
    for (const int number : chain) {
      Json twin = number == chain[0] ? twins_.at(number) : step_json(number);
      if (number != chain[0]) twin["inputs"][0] = steps.back()["name"];
      twin["name"] = fresh(graph_.steps[number].name + "/twin");
      steps.push_back(std::move(twin));
    }
    for (const Json& name : {Json(graph_.steps[chain.back()].name), steps.back()["name"]})
      graph["outputs"].push_back({{"name", name}, {"step", name}, {"kind", "rows"}});
  }
  return graph;
}

}  // namespace skerry::nn
