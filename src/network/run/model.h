// What a `Network` holds.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "network/graph/graph.h"
#include "network/ops/inputs.h"
#include "network/passes/plan_memory.h"
#include "network/run/tensor_store.h"
#include "network/run/workspace.h"
#include "ops/conv/padding.h"

namespace skerry::nn {

/// A node of `Model::program` on the device.
struct Instruction {
  Kernel kernel;
  std::string where;
  std::vector<ValueId> last_reads = {};  ///< The values that nothing reads afterwards.
};

struct Model {
  /// By default the precision is the graph's dtype. Waits for the context's stream.
  Model(const Context& caller, const Graph& given, const TensorSource& source,
        std::optional<DType> asked);

  Locality locality(std::string_view op) const {
    return find_locality(op, graph, static_cast<int>(signature.shape.size()));
  }

  Device& device;
  const Graph graph;  ///< As a file holds it.
  const Signature signature;
  const bool is_quantised;
  const DType precision;  ///< Of the real weights.
  const DType feature_dtype;
  const Graph program;  ///< After the passes.
  const MemoryPlan memory;
  TensorStore tensors;
  std::vector<Instruction> instructions;
  std::optional<Tensor> faintest;  ///< The graph's, for queued runs.

  /// The values of `program` that are sites or lists made by a step. The status of a queued run
  /// counts each.
  std::vector<ValueId> counted;
  mutable Workspaces workspaces;
  mutable std::atomic<std::shared_ptr<const Model>> real_twin;  ///< Once `model_for` needs it.
};

/// Checks the input. `profile`, if given, gets the steps of the run. With a `capacity` it never
/// waits.
NetworkOutputs run(const Context& context, const std::shared_ptr<const Model>& model,
                   const NetworkInput& input, std::vector<StepProfile>* profile = nullptr,
                   const conv::Capacity* capacity = nullptr);

}  // namespace skerry::nn
