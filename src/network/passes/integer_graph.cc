#include "network/passes/integer_graph.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/codes.h"
#include "base/interrupt.h"
#include "network/ops/concat.h"
#include "network/ops/map.h"
#include "network/ops/product.h"
#include "network/passes/code_range.h"
#include "skerry/dense/copy.h"

namespace skerry::nn {
namespace {

const Node& maker_of(const Graph& graph, ValueId value) {
  return graph.nodes[graph.values[value].node];
}
bool is_sum(const Node& node) { return node.label == "add"; }

/// Which values are never negative, whatever the input. Their codes need no sign.
std::vector<bool> find_unsigned(const Graph& graph) {
  std::vector<bool> found(graph.values.size());
  for (const Node& node : graph.nodes) {
    const auto has_no_sign = [&](ValueId input) {
      const auto* rows = graph.type_if<RowsType>(input);
      return rows == nullptr || !rows->is_real() || found[input];
    };
    found[node.results[0]] = node.op->is_nonnegative(std::ranges::all_of(node.inputs, has_no_sign));
  }
  return found;
}

/// Whether a concatenation's codes are its parts', which are then never real.
bool joins_codes(const Node& node, const std::vector<bool>& is_unsigned) {
  return node.as<Concat>() != nullptr && std::ranges::all_of(node.inputs, [&](ValueId part) {
           return is_unsigned[part] == is_unsigned[node.inputs[0]];
         });
}

/// The products' operands, and the parts of those that join codes.
template <class Products>
std::set<ValueId> read_by(const Graph& graph, const Products& products) {
  const std::vector<bool> is_unsigned = find_unsigned(graph);
  std::set<ValueId> values;
  for (const int product : products) values.insert(graph.nodes[product].inputs[0]);
  for (auto value = values.rbegin(); value != values.rend(); ++value) {
    const Node& whole = maker_of(graph, *value);
    if (joins_codes(whole, is_unsigned)) values.insert(whole.inputs.begin(), whole.inputs.end());
  }
  return values;
}

Tensor real_weight(const Node& product, const std::map<std::string, Tensor>& tensors) {
  poll_interrupt();
  return astype(Context(), tensors.at(product.as<Product>()->weight().name), DType::kFloat32);
}

/// For each value that is measured, the least of its readers' `widest_ranges`.
Ranges find_widest(const Graph& graph, const std::map<std::string, Tensor>& tensors,
                   const std::vector<int>& products, const Ranges& ranges) {
  Ranges widest;
  for (const auto& [value, own] : ranges) widest[value].resize(own.size(), INFINITY);
  const auto read = [&](ValueId input, auto find) {
    std::vector<float> measured;
    std::vector<float*> places;
    for (std::vector<ValueId> left{input}; !left.empty();) {
      const ValueId value = left.back();
      left.pop_back();
      if (const auto own = ranges.find(value); own != ranges.end()) {
        measured.insert(measured.end(), own->second.begin(), own->second.end());
        for (float& place : widest[value]) places.push_back(&place);
      } else {
        const std::vector<ValueId>& parts = maker_of(graph, value).inputs;
        left.insert(left.end(), parts.rbegin(), parts.rend());
      }
    }
    const std::vector<float> allowed = find(measured);
    for (size_t c = 0; c < allowed.size(); ++c) *places[c] = std::min(*places[c], allowed[c]);
  };
  for (const int product : products) {
    const Tensor weight = real_weight(graph.nodes[product], tensors);
    read(graph.nodes[product].inputs[0],
         [&](const std::vector<float>& measured) { return widest_ranges(measured, weight); });
  }
  const std::set<ValueId> coded = read_by(graph, products);
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) {
      if (is_sum(node) && coded.contains(input))
        read(input, [](const std::vector<float>& measured) { return widest_ranges(measured); });
    }
  }
  return widest;
}

Tensor vector_of(const std::vector<float>& values) {
  return Tensor::from_values(Context(), values, {std::ssize(values)});
}

}  // namespace

std::vector<ValueId> values_to_measure(const Graph& graph, const std::vector<int>& products) {
  const std::vector<bool> is_unsigned = find_unsigned(graph);
  std::vector<ValueId> values;
  for (const ValueId value : read_by(graph, products)) {
    if (!joins_codes(maker_of(graph, value), is_unsigned)) values.push_back(value);
  }
  return values;
}

IntegerGraph::IntegerGraph(const Graph& graph, std::map<std::string, Tensor> tensors,
                           const std::vector<int>& products, const Ranges& ranges)
    : graph_(graph) {
  for (const Value& value : graph.values) names_.insert(value.name);
  for (const auto& entry : tensors) names_.insert(entry.first);
  const std::vector<bool> is_unsigned = find_unsigned(graph);
  const Ranges widest = find_widest(graph, tensors, products, ranges);
  for (const ValueId value : read_by(graph, products)) {
    const std::string& name = graph.values[value].name;
    Codes& codes = codes_[value] = {fresh(name + "/codes"), {}, !is_unsigned[value], {}};
    if (const auto measured = ranges.find(value); measured != ranges.end()) {
      for (size_t c = 0; c < measured->second.size(); ++c)
        codes.scales.push_back(
            code_scale(measured->second[c], widest.at(value)[c], is_unsigned[value]));
      codes.scale = fresh(name + "/scale");
      tensors[codes.scale] = vector_of(codes.scales);
      continue;
    }
    for (const ValueId part : maker_of(graph, value).inputs) {
      const std::vector<float>& given = codes_.at(part).scales;
      codes.scales.insert(codes.scales.end(), given.begin(), given.end());
    }
  }
  for (const int product : products) add_twin(product, tensors);
  weights_ = Weights(std::move(tensors), graph.source);
}

std::string IntegerGraph::fresh(std::string name) {
  while (!names_.insert(name).second) name += "'";
  return name;
}

// The input's scales go into the weight, so that each of its channels can have its own.
void IntegerGraph::add_twin(int product, std::map<std::string, Tensor>& tensors) {
  const Node& node = graph_.nodes[product];
  const Codes& input = codes_.at(node.inputs[0]);
  const Tensor real = real_weight(node, tensors);
  const int64_t columns = real.shape().back();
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
  const std::string& name = node.as<Product>()->weight().name;
  const Twin& twin = twins_[product] = {fresh(name + "/int8"), fresh(name + "/scale")};
  tensors[twin.weight] = codes;
  tensors[twin.scale] = vector_of(scales);
}

void IntegerGraph::add_codes(Draft& draft, ValueId value, std::map<ValueId, ValueId>& made) const {
  const Codes& codes = codes_.at(value);
  Node node =
      codes.scale.empty()
          ? maker_of(graph_, value)
          : Node::make(codes.name, "quantize",
                       {{"scale", codes.scale}, {"signed", codes.is_signed}}, source_of(weights_));
  for (ValueId& part : node.inputs) part = made.at(part);
  if (node.inputs.empty()) node.inputs = {value};
  node.name = codes.name;
  node.results = {made[value] = draft.new_value(codes.name)};
  draft.nodes.push_back(std::move(node));
}

Node IntegerGraph::product_node(int product, std::optional<ValueId> codes,
                                std::optional<double> error) const {
  const Node& real = graph_.nodes[product];
  Json attributes = *real.attributes;
  if (error) attributes["error"] = *error;
  if (codes)
    attributes.update({{"weight", twins_.at(product).weight}, {"scale", twins_.at(product).scale}});
  Node node = Node::make(real.name, real.label, std::move(attributes), source_of(weights_));
  node.inputs = real.inputs;
  node.inputs[0] = codes.value_or(real.inputs[0]);
  node.results = real.results;
  return node;
}

Graph IntegerGraph::with(const std::set<int>& chosen, const std::map<int, double>& errors) const {
  const std::set<ValueId> coded = read_by(graph_, chosen);
  const auto count = static_cast<int>(graph_.nodes.size());
  // A residual connection reads codes too, unless the real values are needed anyway.
  std::vector<bool> stays_real(graph_.values.size());
  for (const GraphOutput& output : graph_.outputs) stays_real[output.value] = true;
  for (int number = count; number-- > 0;) {
    const Node& node = graph_.nodes[number];
    const ValueId own = node.results[0];
    const bool is_replaced =
        coded.contains(own) && codes_.at(own).scale.empty() && !stays_real[own];
    if (chosen.contains(number) || is_sum(node) || is_replaced) continue;
    for (const ValueId input : node.inputs) stays_real[input] = true;
  }
  Draft draft(graph_);
  std::map<ValueId, ValueId> made;
  for (int number = 0; number < count; ++number) {
    Node node = graph_.nodes[number];
    if (errors.contains(number)) {
      const auto codes =
          chosen.contains(number) ? std::optional(made.at(node.inputs[0])) : std::nullopt;
      node = product_node(number, codes, errors.at(number));
    }
    for (ValueId& input : node.inputs) {
      if (is_sum(node) && coded.contains(input) && !stays_real[input]) input = made.at(input);
    }
    const ValueId own = node.results[0];
    draft.nodes.push_back(std::move(node));
    if (coded.contains(own)) add_codes(draft, own, made);
  }
  return draft.finish();
}

Graph IntegerGraph::beside(std::span<const int> products) const {
  Draft draft(graph_);
  draft.nodes = graph_.nodes;
  draft.outputs.clear();
  std::map<ValueId, ValueId> made;
  for (const auto& entry : codes_) add_codes(draft, entry.first, made);
  const std::vector<int> readers = graph_.count_readers();
  for (const int product : products) {
    ValueId real = graph_.nodes[product].results[0];
    const auto add_copy = [&](Node node, ValueId input) {
      real = node.results[0];
      node.inputs[0] = input;
      node.results = {draft.new_value({})};
      return draft.nodes.emplace_back(std::move(node)).results[0];
    };
    const ValueId codes = made.at(graph_.nodes[product].inputs[0]);
    ValueId twin = add_copy(product_node(product, codes, {}), codes);
    for (const Node& next : std::span(graph_.nodes).subspan(product + 1)) {
      if (std::ranges::count(next.inputs, real) == 0) continue;
      const Stages* stages = next.as<Map>() != nullptr ? next.as<Map>()->as_stages() : nullptr;
      if (readers[real] > 1 || stages == nullptr || !stages->is_affine()) break;
      twin = add_copy(next, twin);
    }
    for (const ValueId end : {real, twin})
      draft.outputs.push_back({std::to_string(end), end, OutputKind::kRows});
  }
  return draft.finish();
}

}  // namespace skerry::nn
