// Rewrites a real graph so that chosen products run on 8-bit codes.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "nn/json_fields.h"
#include "nn/model.h"

namespace skerry::nn {

/// The largest magnitude in each channel, for the steps that `steps_to_measure` names.
using Ranges = std::map<int, std::vector<float>>;

/// The steps whose codes the products would read.
std::vector<int> steps_to_measure(const Graph& graph, const std::vector<int>& products);

class IntegerGraph {
 public:
  /// `tensors` are the model's. The int8 forms of the `products`' weights are added to them.
  IntegerGraph(const Model& model, std::map<std::string, Tensor> tensors,
               const std::vector<int>& products, const Ranges& ranges);

  /// The graph with the `chosen` products in int8.
  Json with(const std::set<int>& chosen) const;

  /// The real graph, and beside each chain of a product and its affine steps an int8 twin that
  /// nothing reads. The outputs are the end of each chain, and then that of its twin.
  Json beside(std::span<const std::vector<int>> chains);

  Weights weights() const { return Weights(tensors_, "Network.quantized"); }

 private:
  std::string fresh(std::string name);
  Json step_json(int step) const { return json_.at("steps").at(step - 1); }
  void add_twin(int product);

  struct Codes {
    Json step;
    std::vector<float> scales;
  };

  const Graph& graph_;
  const Json json_;
  std::map<std::string, Tensor> tensors_;
  std::set<std::string> names_;  // Of steps and of tensors.
  std::map<int, Codes> codes_;
  std::map<int, Json> twins_;
};

}  // namespace skerry::nn
