// A graph as docs/network-format.md describes it.
#pragma once

#include <string>
#include <string_view>

#include "network/graph/graph.h"

namespace skerry::nn {

/// Takes any version. Throws a `ValueError` that starts with the source's name, unless the graph
/// can run. It reads no tensor's elements.
Graph read_graph(std::string_view text, const TensorSource& tensors);

/// In the newest version. No pass that fuses may have run.
std::string write_graph(const Graph& graph);

/// From the JSON of version 1 to that of version 2. Nothing else knows of version 1.
Json upgrade_graph(const Json& old, const std::string& source);

}  // namespace skerry::nn
