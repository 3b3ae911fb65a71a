#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <tuple>
#include <utility>

#include "network/passes/passes.h"

namespace skerry::nn {

Graph share_rulebooks(const Graph& graph) {
  const auto is_index_work = [&](ValueId value) {
    const auto* rows = graph.type_if<RowsType>(value);
    return rows != nullptr ? rows->target.has_value() : !graph.is<DenseType>(value);
  };
  std::vector<ValueId> kept(graph.values.size());
  std::iota(kept.begin(), kept.end(), 0);
  std::map<std::tuple<std::string, std::vector<ValueId>, Json>, std::vector<ValueId>> known;
  Draft draft(graph);
  for (Node node : graph.nodes) {
    for (ValueId& input : node.inputs) input = kept[input];
    if (node.attributes != nullptr && std::ranges::all_of(node.results, is_index_work)) {
      const auto [twin, is_new] =
          known.try_emplace({node.label, node.inputs, *node.attributes}, node.results);
      for (size_t i = 0; i < node.results.size(); ++i) kept[node.results[i]] = twin->second[i];
      if (!is_new) continue;
    }
    draft.nodes.push_back(std::move(node));
  }
  return draft.finish();
}

}  // namespace skerry::nn
