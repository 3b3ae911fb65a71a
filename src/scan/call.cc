#include "scan/call.h"

#include "network/run/faint.h"
#include "ops/conv/plan.h"
#include "scan/settings.h"

namespace skerry {
namespace scan {

ScanCall::ScanCall(std::string_view op, const Context& context, const Network& network,
                   const std::shared_ptr<const nn::Model>& model, bool keeps_scratch)
    : op_(op),
      network_(network),
      model_(model),
      scan_(settings_of(op, network)),
      caller_(conv::building_context(context)) {
  if (!keeps_scratch) return;
  Arguments(op, context).check_device("the network", model->device);
  lease_.emplace(model->workspaces, caller_);
}

std::shared_ptr<const nn::Model> ScanCall::model_for(const NetworkInput& input) const {
  return nn::model_for(caller_, model_, input, &scratch());
}

}  // namespace scan

Voxels Network::voxelize(const Context& context, const Tensor& points) const {
  return scan::ScanCall("Network.voxelize", context, *this, model_, false).voxelizer(points).all();
}

NetworkInput Network::input_for(const Context& context, const Tensor& points) const {
  const scan::ScanCall call("Network.input_for", context, *this, model_, false);
  return call.voxelizer(points).input();
}

NetworkInput Network::input_for(const Context& context, const PointMessage& points) const {
  const scan::ScanCall call("Network.input_for", context, *this, model_, false);
  return call.voxelizer(points).input();
}

}  // namespace skerry
