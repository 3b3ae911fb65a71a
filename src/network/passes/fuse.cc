// The one place where steps are fused. What a kernel can take on is its op's to say.
#include <algorithm>
#include <optional>
#include <utility>

#include "network/ops/inputs.h"
#include "network/ops/map.h"
#include "network/passes/passes.h"

namespace skerry::nn {
namespace {

class Fusion {
 public:
  explicit Fusion(const Graph& graph)
      : graph_(graph),
        readers_(graph.count_readers()),
        nodes_(graph.nodes),
        is_gone_(nodes_.size()) {}

  /// Of the maps whose stages pass `test`. A fused step takes the place of its last part.
  template <class Test>
  Graph fuse(Test test) {
    for (Node& node : nodes_) {
      const auto* map = node.as<Map>();
      const Stages* stages = map != nullptr ? map->as_stages() : nullptr;
      if (stages == nullptr || !test(*stages)) continue;
      for (const size_t operand : candidates(node, *stages)) {
        if (join(node, *stages, operand)) break;
      }
    }
    Draft draft(graph_);
    for (size_t i = 0; i < nodes_.size(); ++i) {
      if (!is_gone_[i]) draft.nodes.push_back(std::move(nodes_[i]));
    }
    return draft.finish();
  }

 private:
  int maker_of(ValueId value) const { return graph_.values[value].node; }
  int64_t channels_of(ValueId value) const { return graph_.type_if<RowsType>(value)->channels; }

  /// A product's stages cost nothing, so it goes before a map.
  std::vector<size_t> candidates(const Node& node, const Stages& stages) const {
    using enum rowwise::Function;
    if (!stages.is_binary() || stages.function == kSubtract || stages.function == kDivide)
      return {0};
    const auto rank = [&](size_t operand) {
      const Node& maker = nodes_[maker_of(node.inputs[operand])];
      return std::pair(maker.as<Map>() != nullptr || maker.as<Input>() != nullptr,
                       maker_of(node.inputs[operand]));
    };
    if (rank(1) < rank(0)) return {1, 0};
    return {0, 1};
  }

  bool join(Node& node, const Stages& stages, size_t operand) {
    const ValueId link = node.inputs[operand];
    const int64_t channels = channels_of(node.results[0]);
    Node& maker = nodes_[maker_of(link)];
    const auto* staged = maker.as<Staged>();
    if (staged == nullptr || readers_[link] != 1 || channels_of(link) != channels) return false;
    const ValueId other = node.inputs[stages.is_binary() ? 1 - operand : 0];
    std::shared_ptr<const Op> fused = staged->followed_by(stages, channels_of(other) != channels);
    if (fused == nullptr) return false;
    is_gone_[maker_of(link)] = true;
    if (stages.is_binary()) maker.inputs.push_back(other);
    maker.label += "+" + node.label;
    maker.op = std::move(fused);
    maker.attributes = nullptr;
    maker.results = node.results;
    node = std::move(maker);
    return true;
  }

  const Graph& graph_;
  const std::vector<int> readers_;
  std::vector<Node> nodes_;
  std::vector<bool> is_gone_;
};

}  // namespace

Graph fold_affines(const Graph& graph) {
  return Fusion(graph).fuse([](const Stages& stages) { return stages.is_affine(); });
}

Graph fuse_chains(const Graph& graph) {
  return Fusion(graph).fuse([](const Stages& /*stages*/) { return true; });
}

}  // namespace skerry::nn
