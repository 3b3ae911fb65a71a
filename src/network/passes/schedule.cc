#include <algorithm>
#include <numeric>
#include <utility>

#include "network/passes/passes.h"

namespace skerry::nn {

Graph schedule(const Graph& graph) {
  const auto count = static_cast<int>(graph.nodes.size());
  const auto result_of = [&](int node) { return graph.nodes[node].results[0]; };
  // Each node's time is that of another, which stays where it is, and then before, at or after it.
  std::vector<std::pair<int, int>> times(count);
  for (int node = 0; node < count; ++node) {
    times[node] = {node, 0};
    if (!graph.is_domain(result_of(node))) continue;
    times[node] = {-1, 1};
    for (const ValueId input : graph.nodes[node].inputs)
      times[node].first = std::max(times[node].first, times[graph.values[input].node].first);
  }
  std::vector<int> first_read(count, count);
  for (int node = count; node-- > 0;) {
    if (graph.is<PairsType>(result_of(node))) times[node] = {first_read[node], -1};
    for (const ValueId input : graph.nodes[node].inputs) {
      int& first = first_read[graph.values[input].node];
      first = std::min(first, times[node].first);
    }
  }
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int node) { return times[node]; });
  Draft draft(graph);
  for (const int node : order) draft.nodes.push_back(graph.nodes[node]);
  return draft.finish();
}

}  // namespace skerry::nn
