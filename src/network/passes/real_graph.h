// From an int8 graph back to one with real features, for inputs that its codes would round away.
#pragma once

#include <map>
#include <string>

#include "network/graph/graph.h"
#include "skerry/nn/weights.h"

namespace skerry::nn {

struct RealGraph {
  Graph graph;
  Weights weights;
};

/// Each int8 weight becomes the real one that it stands for. `tensors` are on the CPU.
RealGraph real_graph(const Graph& graph, std::map<std::string, Tensor> tensors);

}  // namespace skerry::nn
