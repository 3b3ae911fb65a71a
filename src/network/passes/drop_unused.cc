#include <algorithm>

#include "network/ops/inputs.h"
#include "network/passes/passes.h"

namespace skerry::nn {

Graph drop_unused(const Graph& graph) {
  std::vector<bool> is_needed(graph.nodes.size());
  for (const GraphOutput& output : graph.outputs) is_needed[graph.values[output.value].node] = true;
  Draft draft(graph);
  for (size_t i = graph.nodes.size(); i-- > 0;) {
    const Node& node = graph.nodes[i];
    if (!is_needed[i] && node.as<Input>() == nullptr) continue;
    for (const ValueId input : node.inputs) is_needed[graph.values[input].node] = true;
    draft.nodes.push_back(node);
  }
  std::ranges::reverse(draft.nodes);
  return draft.finish();
}

}  // namespace skerry::nn
