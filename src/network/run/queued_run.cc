// A run that is queued whole, and checked afterwards.
#include <algorithm>
#include <utility>
#include <vector>

#include "network/run/faint.h"
#include "network/run/model.h"
#include "ops/conv/merge_sites.h"
#include "skerry/conv/rulebook.h"
#include "skerry/runtime/transfer.h"
#include "tensor/operands.h"

namespace skerry {

QueuedRun Network::enqueue(const Context& context, const NetworkInput& input,
                           int64_t capacity) const {
  constexpr std::string_view kOp = "Network.enqueue";
  if (capacity < 1 || capacity >= kMaxRows)
    fail(kOp, "capacity must be from 1 to {}, got {}", kMaxRows - 1, capacity);
  if (context.device() == cpu())
    fail(kOp, "the device must be a GPU, got cpu, where a plain call has no waits to spare");
  if (input.batch_size && *input.batch_size < 1)
    fail(kOp, "batch_size must be at least 1, got {}", *input.batch_size);
  const int64_t sets = std::ssize(model_->counted);
  const conv::Capacity room(context, capacity, sets + 1);  // The last tells of a faint input.
  // The run itself refuses another device.
  if (model_->faintest && context.device() == model_->device) {
    nn::check_input(kOp, context, model_->signature, input);
    nn::queue_faint_check(context, *model_->faintest, input, room.room(sets).count);
  }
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
  const nn::Graph& graph = model_->program;
  const std::vector<nn::ValueId>& counted = model_->counted;
  std::vector<int64_t> status(status_.size());
  copy(context.stream(), status_.view<const int64_t>(), status);
  if (status[0] >= 0)
    fail<IndexError>(kOp, "coords[{}] lies outside the grid or the batch size", status[0]);
  for (size_t set = 0; set < counted.size(); ++set) {
    if (status[1 + set] <= capacity_) continue;
    const std::string& step = graph.nodes[graph.values[counted[set]].node].name;
    if (status[1 + set] == conv::kSiteMissedGrid)
      fail<IndexError>(kOp, "a site lies outside the grid of '{}'", step);
    fail(kOp, "'{}' has {} {}, but the capacity is {}", step, status[1 + set],
         graph.is<nn::ListType>(counted[set]) ? "boxes" : "sites", capacity_);
  }
  if (status.back() == nn::kFaint) {
    fail(kOp,
         "the features are too faint for this network's int8, beside its calibration's samples. A "
         "plain call runs them in float32");
  }
  NetworkOutputs outputs = padded_;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto set = std::ranges::find(counted, graph.domain_of(graph.outputs[i].value));
    if (set == counted.end() || graph.outputs[i].kind == OutputKind::kDense) continue;
    const Slice real{0, status[1 + (set - counted.begin())]};
    outputs[i].features = outputs[i].features.slice(0, real);
    if (auto& coords = outputs[i].coords) coords = coords->slice(0, real);
  }
  return outputs;
}

}  // namespace skerry
