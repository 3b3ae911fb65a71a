#include "skerry/network.h"

#include <algorithm>
#include <utility>

#include "base/check.h"
#include "network/run/faint.h"
#include "network/run/peak.h"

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

NetworkOutputs Network::operator()(const Context& context, const Tensor& features,
                                   const Tensor& coords, const std::optional<Dims>& shape,
                                   std::optional<int64_t> batch_size) const {
  return (*this)(context, {features, coords, shape, batch_size});
}

NetworkOutputs Network::operator()(const Context& context, const NetworkInput& input) const {
  return nn::run(context, nn::model_for(context, model_, input), input);
}

NetworkProfile Network::profile(const Context& context, const Tensor& features,
                                const Tensor& coords, const std::optional<Dims>& shape,
                                std::optional<int64_t> batch_size, int runs) const {
  return profile(context, {features, coords, shape, batch_size}, runs);
}

NetworkProfile Network::profile(const Context& context, const NetworkInput& input, int runs) const {
  if (runs < 1) fail("Network.profile", "runs must be at least 1, got {}", runs);
  const auto model = nn::model_for(context, model_, input);
  nn::run(context, model, input);
  NetworkProfile fastest;
  double peak = 0;
  for (int run = 0; run < runs; ++run) {
    NetworkProfile timed;
    nn::run(context, model, input, &timed.steps);
    if (run == 0 || timed.seconds() < fastest.seconds()) fastest = std::move(timed);
    peak = std::max(peak, nn::measure_peak(context));
  }
  fastest.peak_flops = peak;
  return fastest;
}

std::vector<InputInfo> Network::inputs() const {
  std::vector<InputInfo> all;
  for (const auto& entry : model_->signature.entries) all.push_back(entry.info);
  return all;
}

std::vector<OutputInfo> Network::outputs(const std::optional<Dims>& shape,
                                         std::optional<int64_t> batch_size) const {
  constexpr std::string_view kOp = "Network.outputs";
  if (batch_size && *batch_size < 0)
    fail(kOp, "batch_size must not be negative, got {}", *batch_size);
  nn::Draft draft(model_->graph);
  draft.nodes = model_->graph.nodes;
  const nn::Graph graph = draft.finish(std::string(kOp), shape);
  const bool is_open = model_->signature.follows_coords && !nn::chosen_shape(shape);
  std::vector<OutputInfo> all;
  for (const nn::GraphOutput& output : graph.outputs) {
    const nn::ValueId domain = graph.domain_of(output.value);
    OutputInfo& info =
        all.emplace_back(OutputInfo{output.name, output.kind, false, {}, {}, graph.dtype});
    if (const auto* sites = graph.type_if<nn::SitesType>(domain))
      info.shape = is_open && !sites->is_batches ? Dims(sites->axes(), -1) : sites->shape;
    if (const auto* map = graph.type_if<nn::MapType>(domain))
      info.shape = is_open ? Dims(2, -1) : map->shape;
    if (const auto* rows = graph.type_if<nn::RowsType>(output.value)) {
      info.on_input_sites = domain == model_->signature.domain;
      info.features_shape = output.row_shape.value_or(Dims{rows->channels});
      info.features_shape.insert(info.features_shape.begin(), -1);
      if (!rows->is_real()) info.dtype = rows->dtype.value_or(graph.dtype);
    } else {
      info.features_shape =
          nn::sizes_of(kOp, *graph.type_if<nn::DenseType>(output.value), batch_size, info.shape);
    }
  }
  return all;
}

const std::optional<ScanSettings>& Network::scan() const { return scan_; }

Dims Network::reach() const {
  constexpr std::string_view kOp = "Network.reach";
  const nn::Locality found = model_->locality(kOp);
  if (!found.obstacle.empty()) fail(kOp, "{}, so the network cannot be tiled", found.obstacle);
  return found.reach;
}

Dims Network::stride() const { return model_->locality("Network.stride").stride; }
Device& Network::device() const { return model_->device; }
DType Network::dtype() const { return model_->graph.dtype; }
DType Network::precision() const { return model_->is_quantised ? DType::kInt8 : model_->precision; }
int64_t Network::in_channels() const { return model_->signature.in_channels; }
const Dims& Network::shape() const { return model_->signature.shape; }

}  // namespace skerry
