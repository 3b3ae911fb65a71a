// What the methods that take a scan have in common.
#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "network/run/model.h"
#include "scan/voxelizer.h"

namespace skerry::scan {

class ScanCall {
 public:
  /// Throws unless the network reads scans, on the context's device. With `keeps_scratch` the
  /// network's workspace serves the whole call, so that the next one allocates only its results.
  ScanCall(std::string_view op, const Context& context, const Network& network,
           const std::shared_ptr<const nn::Model>& model, bool keeps_scratch);

  /// Both are inline on the CPU.
  const Context& caller() const { return caller_; }
  const Context& scratch() const { return lease_ ? lease_->context() : caller_; }

  /// It refers to this call.
  template <class Points>
  Voxelizer voxelizer(const Points& points) const {
    return {op_, scratch(), network_, table_of(op_, scratch(), scan_, points),
            [&] { return model_->locality(op_).reach; }};
  }

  std::shared_ptr<const nn::Model> model_for(const NetworkInput& input) const;

 private:
  std::string_view op_;
  const Network& network_;
  const std::shared_ptr<const nn::Model>& model_;
  const ScanSettings& scan_;
  const Context caller_;
  std::optional<nn::Workspaces::Lease> lease_;
};

}  // namespace skerry::scan
