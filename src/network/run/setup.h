// What an op is given when a network is loaded. Several threads may prepare ops at once.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/real.h"
#include "network/graph/graph.h"
#include "network/run/tensor_store.h"

namespace skerry::nn {

using Values = std::vector<double>;

class Setup {
 public:
  /// Features between steps have `dtype`, unless they are quantised.
  Setup(const Context& device, TensorStore::Loader& loader, DType dtype, const Graph& graph,
        const Node& node)
      : context(device),
        tensors(loader),
        feature_dtype(dtype),
        output_dtype(graph.dtype),
        operands(graph, node),
        result(graph.values[node.results[0]].type) {}

  /// The scale of each channel of an operand's codes, or nothing if it has none.
  Values code_scales(size_t operand) const;

  /// By default in the dtype of sums.
  Tensor upload(const Values& values, Dims shape, std::optional<DType> dtype = {}) const;

  /// Nothing for an empty vector.
  std::optional<Tensor> upload(const Values& values) const;

  const Context& context;
  TensorStore::Loader& tensors;
  const DType feature_dtype;
  const DType output_dtype;
  const Operands operands;
  const Type& result;  ///< The first.
};

}  // namespace skerry::nn
