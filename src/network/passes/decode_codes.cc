#include <map>
#include <utility>

#include "network/ops/map.h"
#include "network/passes/passes.h"

namespace skerry::nn {

Graph decode_codes(const Graph& graph) {
  Draft draft(graph);
  std::map<ValueId, ValueId> decoded;
  const auto make_real = [&](ValueId& value) {
    const auto* rows = graph.type_if<RowsType>(value);
    if (rows == nullptr || !rows->is_coded()) return;
    const auto [entry, is_new] = decoded.try_emplace(value);
    if (is_new) {
      const std::string& name = graph.values[value].name;
      entry->second = draft.new_value(name + "/real");
      draft.nodes.push_back(
          {name, "decode", std::make_shared<Map>(Stages()), {}, {value}, {entry->second}});
    }
    value = entry->second;
  };
  for (Node node : graph.nodes) {
    for (size_t operand = 0; operand < node.inputs.size(); ++operand) {
      if (!node.op->reads_codes(operand)) make_real(node.inputs[operand]);
    }
    draft.nodes.push_back(std::move(node));
  }
  for (GraphOutput& output : draft.outputs) make_real(output.value);
  return draft.finish();
}

}  // namespace skerry::nn
