// Moves `rows_at` up through the steps that nothing else reads. A head's box codes are then made
// only at the candidates, and the last layer of a branch writes straight onto a union of maps.
#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <optional>
#include <utility>

#include "network/ops/cells.h"
#include "network/ops/product.h"
#include "network/passes/passes.h"

namespace skerry::nn {
namespace {

/// Where a value is wanted: on a domain, by its id, or else one of these.
constexpr ValueId kNowhere = -1;
constexpr ValueId kEverywhere = -2;

class Narrowing {
 public:
  explicit Narrowing(const Graph& graph)
      : graph_(graph),
        draft_(graph),
        wanted_(graph.values.size(), kNowhere),
        stands_for_(graph.values.size()) {
    std::iota(stands_for_.begin(), stands_for_.end(), 0);
  }

  Graph finish() {
    for (const GraphOutput& output : graph_.outputs) want(output.value, kEverywhere);
    for (size_t i = graph_.nodes.size(); i-- > 0;) pass_on_wishes(graph_.nodes[i]);
    for (const Node& node : graph_.nodes) {
      if (is_moved(node.results[0])) {
        move(node);
      } else if (node.as<RowsAt>() != nullptr && is_moved(node.inputs[0])) {
        stands_for_[node.results[0]] = node.inputs[0];
      } else {
        add(node, kEverywhere);
      }
    }
    for (GraphOutput& output : draft_.outputs) output.value = stands_for_[output.value];
    return drop_unused(draft_.finish());
  }

 private:
  /// The sites that a window reads for some targets.
  struct Sources {
    ValueId pairs;
    ValueId targets;
    ValueId root;  ///< The graph's own domain that they come from in the end.
    bool is_made = false;
  };

  const Node& maker_of(ValueId value) const { return graph_.nodes[graph_.values[value].node]; }
  bool is_moved(ValueId value) const { return wanted_[value] >= 0; }
  bool is_map(ValueId domain) const {
    return !sources_.contains(domain) && graph_.is<MapType>(domain);
  }

  ValueId root_of(ValueId domain) const {
    return sources_.contains(domain) ? sources_.at(domain).root : domain;
  }

  void want(ValueId value, ValueId where) {
    wanted_[value] = wanted_[value] == kNowhere || wanted_[value] == where ? where : kEverywhere;
  }

  bool has_pairs(const Node& node) const {
    return node.inputs.size() == 2 && graph_.is<PairsType>(node.inputs[1]) &&
           graph_.is<RowsType>(node.results[0]);
  }

  /// Whether every one of the targets has a row in `domain`, which its steps would also give.
  bool holds(ValueId domain, ValueId targets) const {
    const Node& maker = maker_of(targets);
    if (graph_.is<MapType>(domain)) return !is_map(targets) || is_union_with(maker, domain);
    return maker.op->picks() && !maker.inputs.empty() && graph_.is<RowsType>(maker.inputs[0]) &&
           graph_.domain_of(maker.inputs[0]) == domain;
  }

  /// The same window, as that of `window_pairs` between any sites. Nothing if there is none such.
  std::optional<Json> between_sites(ValueId pairs) const {
    const Node& maker = maker_of(pairs);
    const auto& type = std::get<PairsType>(graph_.values[pairs].type);
    if (const auto* cells = maker.as<CellPairsOp>()) {
      const Dims shape = grid_of(graph_.values[type.from].type);
      Json window{{"kind", "regular"}};
      for (const maps::Axis& axis : cells->window.over(maker.name, shape)) {
        if (axis.sampling != maps::Sampling::kZeros || axis.stride != 1 || axis.in != axis.out ||
            2 * axis.before != axis.dilation * (axis.kernel - 1)) {
          return {};
        }
        window["kernel"].push_back(axis.kernel);
        window["dilation"].push_back(axis.dilation);
        window["padding"].push_back(axis.before);
      }
      return window;
    }
    if (maker.label != "window_pairs" || maker.inputs.size() != 1) return {};
    Json window = *maker.attributes;
    window.update({{"kind", "regular"}, {"kernel", type.kernel}});
    const auto dilation = window.value("dilation", std::vector<int64_t>());
    for (size_t i = 0; i < type.kernel.size(); ++i)
      window["padding"].push_back(type.kernel[i] / 2 * (dilation.empty() ? 1 : dilation[i]));
    return window;
  }

  bool can_move(const Node& node) const {
    if (!has_pairs(node)) return node.op->is_row_wise();
    return maker_of(node.inputs[1]).as<CellPairsOp>() != nullptr || between_sites(node.inputs[1]);
  }

  bool is_linear_on_map(const Node& node) const {
    return node.as<Product>() != nullptr && !has_pairs(node) &&
           graph_.is<MapType>(graph_.domain_of(node.inputs[0]));
  }

  /// Where a moved step wants its features.
  ValueId wish_of(const Node& node, ValueId where) {
    // A union has more cells, so it is worth one product, which spares a copy.
    if (is_map(where)) return has_pairs(node) || is_linear_on_map(node) ? kEverywhere : where;
    if (!has_pairs(node)) return where;
    const ValueId pairs = node.inputs[1];
    if (maker_of(pairs).as<CellPairsOp>() == nullptr || !between_sites(pairs)) return kEverywhere;
    const auto [entry, is_new] = sources_for_.try_emplace({pairs, where});
    if (is_new) {
      entry->second = draft_.new_value(graph_.values[pairs].name + "/sources");
      sources_[entry->second] = {pairs, where, root_of(where)};
    }
    return entry->second;
  }

  void pass_on_wishes(const Node& node) {
    ValueId& own = wanted_[node.results[0]];
    if (own >= 0 && !can_move(node)) own = kEverywhere;
    ValueId wish = own >= 0 ? wish_of(node, own) : kEverywhere;
    if (node.as<RowsAt>() != nullptr && holds(graph_.domain_of(node.inputs[0]), node.inputs[1]))
      wish = node.inputs[1];
    for (const ValueId input : node.inputs)
      want(input, graph_.is<RowsType>(input) ? wish : kEverywhere);
  }

  /// A step on new targets waits until those have been made.
  void add(Node node, ValueId where) {
    for (ValueId& input : node.inputs) {
      if (input < std::ssize(stands_for_)) input = stands_for_[input];
    }
    if (where >= 0 && root_of(where) > made_up_to_) {
      waiting_[root_of(where)].push_back(std::move(node));
      return;
    }
    const std::vector<ValueId> results = node.results;
    draft_.nodes.push_back(std::move(node));
    if (where >= 0) return;
    made_up_to_ = results.back();
    for (const ValueId result : results)
      std::ranges::move(std::exchange(waiting_[result], {}), std::back_inserter(draft_.nodes));
  }

  ValueId add_new(Node node, std::vector<ValueId> inputs, ValueId where) {
    node.inputs = std::move(inputs);
    const ValueId result = draft_.new_value(node.name);
    node.results = {result};
    add(std::move(node), where);
    return result;
  }

  Node window_node(const char* op, ValueId pairs, Json window) const {
    return Node::make(graph_.values[pairs].name + "/some", op, std::move(window),
                      {graph_.source, {}, {}});
  }

  void make_sources(ValueId where) {
    std::vector<ValueId> missing;
    for (; sources_.contains(where) && !sources_[where].is_made; where = sources_[where].targets)
      missing.push_back(where);
    for (; !missing.empty(); missing.pop_back()) {
      Sources& sources = sources_[missing.back()];
      Json window = between_sites(sources.pairs).value_or(Json());
      window["kind"] = "transposed";
      Node node = window_node("window_sites", sources.pairs, std::move(window));
      node.inputs = {sources.targets};
      node.results = {missing.back()};
      add(std::move(node), sources.root);
      sources.is_made = true;
    }
  }

  /// A value that stays where it is, at the targets. Codes are made again from their real values,
  /// since `rows_at` takes none.
  ValueId read_at(ValueId value, ValueId where) {
    if (is_moved(value)) return value;
    std::vector<ValueId> left{value};
    while (!left.empty()) {
      const ValueId next = left.back();
      Node node{graph_.values[next].name + "/some", "rows_at", std::make_shared<RowsAt>(), {}};
      std::vector<ValueId> inputs{next, where};
      if (graph_.type_if<RowsType>(next)->is_coded()) {
        node = maker_of(next);
        const auto part = std::ranges::find_if(
            node.inputs, [&](ValueId input) { return !copies_.contains({input, where}); });
        if (part != node.inputs.end()) {
          left.push_back(*part);
          continue;
        }
        inputs.clear();
        for (const ValueId input : node.inputs) inputs.push_back(copies_[{input, where}]);
      }
      if (!copies_.contains({next, where}))
        copies_[{next, where}] = add_new(std::move(node), std::move(inputs), where);
      left.pop_back();
    }
    return copies_[{value, where}];
  }

  void move(Node node) {
    const ValueId where = wanted_[node.results[0]];
    const ValueId x = node.inputs[0];
    make_sources(where);
    if (has_pairs(node)) {
      const ValueId pairs = node.inputs[1];
      const bool reads_map = !is_moved(x) && graph_.is<MapType>(graph_.domain_of(x));
      node.inputs[1] = add_new(
          reads_map ? maker_of(pairs)
                    : window_node("window_pairs", pairs, between_sites(pairs).value_or(Json())),
          {is_moved(x) ? wanted_[x] : graph_.domain_of(x), where}, where);
    } else if (is_linear_on_map(node) && !is_moved(x)) {
      node.op = node.as<Product>()->through_pairs();
      node.attributes = nullptr;
      node.inputs.push_back(
          add_new({node.name + "/pairs", "cell_pairs", std::make_shared<CellPairsOp>(), {}},
                  {graph_.domain_of(x), where}, where));
    } else {
      for (ValueId& input : node.inputs) input = read_at(input, where);
    }
    add(std::move(node), where);
  }

  const Graph& graph_;
  Draft draft_;
  std::vector<ValueId> wanted_;
  std::vector<ValueId> stands_for_;
  std::map<ValueId, Sources> sources_;
  std::map<std::pair<ValueId, ValueId>, ValueId> sources_for_;  // By pairs and targets.
  std::map<std::pair<ValueId, ValueId>, ValueId> copies_;       // By value and targets.
  std::map<ValueId, std::vector<Node>> waiting_;
  ValueId made_up_to_ = -1;
};

}  // namespace

Graph evaluate_where_read(const Graph& graph) { return Narrowing(graph).finish(); }

}  // namespace skerry::nn
