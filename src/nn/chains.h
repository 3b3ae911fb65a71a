// Which steps of a graph are done by one kernel.
#pragma once

#include <optional>
#include <vector>

#include "nn/graph.h"

namespace skerry::nn {

/// Steps in the order of a kernel's stages. Each is the only reader of the one before it.
struct Run {
  std::vector<int> affines = {};
  int function = -1;
  int other = -1;  ///< The function's second operand, which is outside the chain.
  int relu = -1;
  int quantize = -1;
};

struct Chain {
  std::vector<int> steps;
  Run run = {};
  std::optional<Run> tail = {};  ///< What follows a product's own stages, element by element.
};

/// They cover the sparse steps that an output needs, and are in the order of their last steps.
std::vector<Chain> find_chains(const Graph& graph);

}  // namespace skerry::nn
