#include "network/passes/real_graph.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "network/ops/product.h"
#include "skerry/dense/copy.h"

namespace skerry::nn {
namespace {

Tensor decoded_weight(const Graph& graph, const Node& product,
                      const std::map<std::string, Tensor>& tensors) {
  const auto real = [&](const std::string& name) {
    return astype(Context(), tensors.at(name), DType::kFloat32);
  };
  std::vector<float> steps;
  for (const std::string& name : graph.type_if<RowsType>(product.inputs[0])->scales)
    std::ranges::copy(real(name).to_vector<float>(), std::back_inserter(steps));
  const auto scales = real(product.attributes->at("scale")).to_vector<float>();
  Tensor weight = real(product.as<Product>()->weight().name);
  float* value = weight.mutable_data<float>();
  for (int64_t row = 0; row < weight.size() / std::ssize(scales); ++row) {
    for (const float scale : scales) *value++ *= scale / steps[row % steps.size()];
  }
  return weight;
}

}  // namespace

RealGraph real_graph(const Graph& graph, std::map<std::string, Tensor> tensors) {
  std::vector<std::pair<std::string, Json>> changed(graph.nodes.size());
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    if (node.label == "quantize") {
      changed[i] = {node.attributes->at("signed") ? "identity" : "relu", Json::object()};
    } else if (node.as<Product>() != nullptr && node.as<Product>()->is_integer()) {
      std::string name = node.name;
      while (tensors.contains(name)) name += "'";
      tensors[name] = decoded_weight(graph, node, tensors);
      changed[i] = {node.label, *node.attributes};
      changed[i].second["weight"] = name;
      changed[i].second.erase("scale");
    }
  }
  Weights weights(std::move(tensors), graph.source);
  Draft draft(graph);
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    auto& [op, attributes] = changed[i];
    Node& own = draft.nodes.emplace_back(
        op.empty() ? node : Node::make(node.name, op, std::move(attributes), source_of(weights)));
    own.inputs = node.inputs;
    own.results = node.results;
  }
  Graph real = draft.finish();
  real.faintest.clear();
  return {std::move(real), std::move(weights)};
}

}  // namespace skerry::nn
