// What a `Network` holds.
#pragma once

#include <optional>
#include <string>

#include "nn/graph.h"
#include "nn/program.h"
#include "nn/tensor_store.h"
#include "nn/workspace.h"

namespace skerry::nn {

struct Capacity;

struct Model {
  Model(const Context& context, std::string json, Graph parsed, const TensorSource& source,
        std::optional<DType> asked);

  Device& device;
  const std::string graph_json;
  const Graph graph;
  const bool is_quantised;
  const DType precision;  ///< Of the real weights.
  const TensorStore tensors;
  const Program program;
  mutable Workspaces workspaces;
};

/// By default `precision` is the graph's dtype. Both wait for the context's stream.
std::shared_ptr<const Model> make_model(const Context& context, std::string json, Graph graph,
                                        const TensorSource& source, std::optional<DType> precision);
std::shared_ptr<const Model> make_model(const Context& context, std::string json,
                                        const Weights& weights);

/// Checks the input. `profile`, if given, gets the steps of the run. With a `capacity` it never
/// waits.
NetworkOutputs run(const Context& context, const std::shared_ptr<const Model>& model,
                   const NetworkInput& input, std::vector<StepProfile>* profile = nullptr,
                   const Capacity* capacity = nullptr);

/// In float32 operations per second, with all of the threads or cores.
double measure_peak(const Context& context);

/// Throws, with `op` first, unless the settings are whole and fit the graph. Fills in the output.
ScanSettings checked_scan(std::string_view op, const Graph& graph, ScanSettings settings);

}  // namespace skerry::nn
