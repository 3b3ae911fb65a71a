// A run that is queued whole, and checked afterwards.
#include <algorithm>
#include <utility>
#include <vector>

#include "base/check.h"
#include "nn/model.h"
#include "nn/padding.h"
#include "skerry/conv/rulebook.h"
#include "skerry/runtime/transfer.h"
#include "tensor/operands.h"

namespace skerry {
namespace {

constexpr std::string_view kEnqueue = "Network.enqueue";

void check_can_be_padded(const nn::Graph& graph, const NetworkInput& input) {
  const int64_t batches = input.batch_size.value_or(1);
  if (batches < 1) fail(kEnqueue, "batch_size must be at least 1, got {}", batches);
  const std::vector<Dims> shapes = graph.shapes(kEnqueue, input.shape.value_or(graph.shape));
  for (size_t set = 0; set < shapes.size(); ++set) {
    const auto& rule = graph.site_sets[set].rule;
    if (rule && (rule->lowest_is_relative || rule->highest_is_relative))
      fail(kEnqueue, "'{}' is cut to the input's extent, which needs a wait",
           graph.site_names[set]);
    if (input.coords.dtype() == DType::kInt32 && std::ranges::max(shapes[set]) - 1 > INT32_MAX)
      fail<TypeError>(kEnqueue, "coords must be int64 for shape {}, got int32", shapes[set]);
    conv::Lattice::of(kEnqueue, nn::box_of(shapes[set], batches));
  }
}

}  // namespace

QueuedRun Network::enqueue(const Context& context, const NetworkInput& input,
                           int64_t capacity) const {
  if (capacity < 1 || capacity >= kMaxRows)
    fail(kEnqueue, "capacity must be from 1 to {}, got {}", kMaxRows - 1, capacity);
  if (context.device() == cpu())
    fail(kEnqueue, "the device must be a GPU, got cpu, where a plain call has no waits to spare");
  check_can_be_padded(model_->graph, input);
  const nn::Capacity room{
      capacity, Tensor::empty(context, {std::ssize(model_->graph.site_sets)}, DType::kInt64)};
  return {model_, nn::run(context, model_, input, nullptr, &room), room.status, capacity};
}

QueuedRun::QueuedRun(std::shared_ptr<const nn::Model> model, NetworkOutputs padded, Tensor status,
                     int64_t capacity)
    : model_(std::move(model)),
      padded_(std::move(padded)),
      status_(std::move(status)),
      capacity_(capacity) {}

NetworkOutputs QueuedRun::wait(const Context& context) const {
  constexpr std::string_view kOp = "QueuedRun.wait";
  Arguments(kOp, context).check_device("the run", status_.device());
  const nn::Graph& graph = model_->graph;
  std::vector<int64_t> status(status_.size());
  copy(context.stream(), status_.view<const int64_t>(), status);
  if (status[0] >= 0)
    fail<IndexError>(kOp, "coords[{}] lies outside the grid or the batch size", status[0]);
  for (size_t set = 1; set < status.size(); ++set) {
    if (status[set] <= capacity_) continue;
    fail(kOp, "'{}' has {} sites, but the capacity is {}", graph.site_names[set], status[set],
         capacity_);
  }
  NetworkOutputs outputs = padded_;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const nn::Step& step = graph.steps[graph.outputs[i].step];
    if (step.sites == 0 || step.is_dense()) continue;
    NetworkOutput& output = outputs[i];
    output.features = output.features.slice(0, {0, status[step.sites]});
    if (output.coords) output.coords = output.coords->slice(0, {0, status[step.sites]});
  }
  return outputs;
}

}  // namespace skerry
