// A network's tensors. Weights are kept packed only, since a second copy would double its memory.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "nn/graph.h"
#include "ops/conv/packed.h"

namespace skerry::nn {

class TensorStore {
 public:
  /// Real weights are rounded to `precision`, and packed for features of `dtype`.
  TensorStore(const Context& context, const Graph& graph, const TensorSource& source,
              DType precision, DType dtype);

  /// That of a product of the graph.
  const std::shared_ptr<const conv::Packed>& weight(const Graph& graph, const Step& step) const;

  std::vector<double> vector(const std::string& name) const;

  /// All of them, as a file holds them, on the CPU.
  std::map<std::string, Tensor> unpack() const;

 private:
  /// An integer weight is packed for the dtype of its input's codes.
  using Key = std::pair<std::string, DType>;
  Key key_of(const Graph& graph, const Step& step) const;

  DType precision_;
  DType dtype_;
  std::map<Key, std::shared_ptr<const conv::Packed>> weights_;
  std::map<std::string, Tensor> vectors_;  // As stored, on the CPU.
};

}  // namespace skerry::nn
