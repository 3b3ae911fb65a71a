#include "skerry/network.h"

#include <algorithm>
#include <utility>

#include "base/check.h"
#include "nn/model.h"

namespace skerry {

const NetworkOutput& NetworkOutputs::operator[](std::string_view name) const {
  std::vector<std::string_view> names;
  for (const NetworkOutput& output : *this) {
    if (output.name == name) return output;
    names.emplace_back(output.name);
  }
  fail("NetworkOutputs", "there is no '{}'; the outputs are {}", name, fmt::join(names, ", "));
}

Network::Network(std::shared_ptr<const nn::Model> model, std::optional<ScanSettings> scan)
    : model_(std::move(model)), scan_(std::move(scan)) {}

Network Network::from_graph(const Context& context, std::string_view graph,
                            const Weights& weights) {
  return {nn::make_model(context, std::string(graph), weights), {}};
}

NetworkOutputs Network::operator()(const Context& context, const Tensor& features,
                                   const Tensor& coords, const std::optional<Dims>& shape,
                                   std::optional<int64_t> batch_size) const {
  return nn::run(context, model_, {features, coords, shape, batch_size});
}

NetworkProfile Network::profile(const Context& context, const Tensor& features,
                                const Tensor& coords, const std::optional<Dims>& shape,
                                std::optional<int64_t> batch_size, int runs) const {
  if (runs < 1) fail("Network.profile", "runs must be at least 1, got {}", runs);
  const NetworkInput input{features, coords, shape, batch_size};
  nn::run(context, model_, input);
  NetworkProfile fastest;
  double peak = 0;
  for (int run = 0; run < runs; ++run) {
    NetworkProfile timed;
    nn::run(context, model_, input, &timed.steps);
    if (run == 0 || timed.seconds() < fastest.seconds()) fastest = std::move(timed);
    peak = std::max(peak, nn::measure_peak(context));
  }
  fastest.peak_flops = peak;
  return fastest;
}

Network Network::with_scan(ScanSettings settings) const {
  return {model_, nn::checked_scan("Network.with_scan", model_->graph, std::move(settings))};
}

std::vector<OutputInfo> Network::outputs(const std::optional<Dims>& shape,
                                         std::optional<int64_t> batch_size) const {
  constexpr std::string_view kOp = "Network.outputs";
  if (batch_size && *batch_size < 0)
    fail(kOp, "batch_size must not be negative, got {}", *batch_size);
  const nn::Graph& graph = model_->graph;
  const std::vector<Dims> shapes = graph.shapes(kOp, shape.value_or(graph.shape));
  std::vector<OutputInfo> all;
  for (const nn::GraphOutput& output : graph.outputs) {
    const nn::Step& step = graph.steps[output.step];
    all.push_back({output.name, output.kind, step.sites == 0 && !step.is_dense(),
                   step.is_dense() ? nn::sizes_of(kOp, step.extents, batch_size, shapes[step.sites])
                                   : Dims{-1, step.channels},
                   shapes[step.sites]});
  }
  return all;
}

const std::optional<ScanSettings>& Network::scan() const { return scan_; }

Dims Network::reach() const {
  nn::check_local(model_->graph);
  return nn::reach_of(model_->graph);
}

Dims Network::stride() const { return nn::stride_of(model_->graph); }
Device& Network::device() const { return model_->device; }
DType Network::dtype() const { return model_->graph.dtype; }
DType Network::precision() const { return model_->is_quantised ? DType::kInt8 : model_->precision; }
int64_t Network::in_channels() const { return model_->graph.steps[0].channels; }
const Dims& Network::shape() const { return model_->graph.shape; }

}  // namespace skerry
