// A network's graph. docs/network-format.md describes its JSON.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "network/graph/op.h"
#include "skerry/network.h"

namespace skerry::nn {

struct Value {
  std::string name;  ///< No other value of a graph in a file has it.
  Type type;
  int node;  ///< The one that gives it.
};

struct Node {
  /// From the fields of a step, which are all checked.
  static Node make(std::string name, std::string op, Json attributes, const TensorSource& tensors);

  template <class Definition>
  const Definition* as() const {
    return dynamic_cast<const Definition*>(op.get());
  }

  std::string name;
  std::string label;  ///< Its op's name, joined with those of the steps that were fused into it.
  std::shared_ptr<const Op> op;
  std::shared_ptr<const Json> attributes;  ///< Null unless a file could hold the node.
  std::vector<ValueId> inputs = {};
  std::vector<ValueId> results = {};
  int64_t weights = 0;  ///< The size of its `weight`.
};

struct GraphOutput {
  std::string name;
  ValueId value;
  OutputKind kind;
  std::optional<Dims> row_shape = {};  ///< Of rows that are not to be [channels].
};

struct Graph {
  /// Appends a node, and works out the types of its results. Throws unless it can run.
  const Node& add(Node node, std::span<const std::string> result_names);

  /// Throws unless the value can be given out in that way.
  void add_output(GraphOutput output);

  template <class Kind>
  const Kind* type_if(ValueId value) const {
    return std::get_if<Kind>(&values[value].type);
  }

  template <class Kind>
  bool is(ValueId value) const {
    return type_if<Kind>(value) != nullptr;
  }

  /// Whether rows can be on it.
  bool is_domain(ValueId value) const {
    return is<SitesType>(value) || is<ListType>(value) || is<MapType>(value);
  }

  /// What rows or a dense tensor are on.
  ValueId domain_of(ValueId value) const;

  /// For each value, how often nodes and outputs read it.
  std::vector<int> count_readers() const;

  std::string source;                ///< Starts every error.
  DType dtype;                       ///< Of the real outputs.
  std::optional<double> error = {};  ///< As in `Quantization`.
  std::optional<Dims> given_shape = {};

  /// None, or for each channel of the features a mean magnitude below which int8 misses its budget.
  std::vector<double> faintest = {};

  std::vector<Node> nodes = {};  ///< Each comes after those whose results it reads.
  std::vector<Value> values = {};
  std::vector<GraphOutput> outputs = {};
};

/// What a pass writes: nodes that refer to the values of an earlier graph, and to new ones.
class Draft {
 public:
  explicit Draft(const Graph& earlier) : outputs(earlier.outputs), earlier_(earlier) {}

  ValueId new_value(std::string name);

  /// The values are numbered, and all types are worked out, anew.
  Graph finish() const { return finish(earlier_.source, earlier_.given_shape); }
  Graph finish(std::string source, std::optional<Dims> given_shape) const;

  std::vector<Node> nodes;
  std::vector<GraphOutput> outputs;

 private:
  const Graph& earlier_;
  std::vector<std::string> new_names_;
};

/// How errors start that concern one step.
std::string place_of(std::string_view source, std::string_view step);

}  // namespace skerry::nn
