// Rewrites a real graph so that chosen products run on 8-bit codes.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "network/graph/graph.h"

namespace skerry::nn {

/// The largest magnitude in each channel, for the values that `values_to_measure` names.
using Ranges = std::map<ValueId, std::vector<float>>;

/// The values whose codes the products would read. `products` are nodes, here and below.
std::vector<ValueId> values_to_measure(const Graph& graph, const std::vector<int>& products);

class IntegerGraph {
 public:
  /// `tensors` are the graph's. The int8 forms of the `products`' weights are added to them.
  IntegerGraph(const Graph& graph, std::map<std::string, Tensor> tensors,
               const std::vector<int>& products, const Ranges& ranges);

  /// The graph with the `chosen` products in int8. Each product gets its entry of `errors`.
  Graph with(const std::set<int>& chosen, const std::map<int, double>& errors) const;

  /// The real graph, and beside each product and the affine steps after it an int8 twin that
  /// nothing reads. The outputs are the end of each such chain, and then that of its twin.
  Graph beside(std::span<const int> products) const;

  const Weights& weights() const { return weights_; }

 private:
  struct Codes {
    std::string name;
    std::string scale;  // The tensor, unless they join the codes of a concatenation's parts.
    bool is_signed;
    std::vector<float> scales;
  };

  struct Twin {
    std::string weight;
    std::string scale;
  };

  std::string fresh(std::string name);
  void add_twin(int product, std::map<std::string, Tensor>& tensors);

  /// Appends the step that makes a value's codes. `made` has those of earlier values, and gets
  /// these.
  void add_codes(Draft& draft, ValueId value, std::map<ValueId, ValueId>& made) const;

  /// A product with more attributes, in int8 if `codes` are given.
  Node product_node(int product, std::optional<ValueId> codes, std::optional<double> error) const;

  const Graph& graph_;
  std::set<std::string> names_;  // Of values and of tensors.
  std::map<ValueId, Codes> codes_;
  std::map<int, Twin> twins_;
  Weights weights_{std::map<std::string, Tensor>()};
};

}  // namespace skerry::nn
