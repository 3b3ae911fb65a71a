// From a scan's points to a network's input.
#pragma once

#include <cstdint>
#include <string_view>

#include "scan/placement.h"
#include "skerry/network.h"
#include "tensor/operands.h"

namespace skerry::scan {

/// What a run and its labels need of `Voxels`.
struct Survey {
  Tensor features;
  Tensor coords;
  Tensor point_to_voxel;
  Dims shape;
};

class Voxelizer {
 public:
  /// Checks the points, and places the grid. `margin` is the room that the network needs around
  /// them, along its own axes.
  Voxelizer(std::string_view op, const Context& context, const Network& network,
            const Tensor& points, FunctionRef<Dims()> margin);

  Voxels all() const { return some(nullptr, points_.shape()[0]); }

  /// The same voxels in another order, with the scratch of about `share_size` points.
  Survey in_shares(int64_t share_size) const;

 private:
  /// Calls `visit(points, ruler)`, with a ruler of the dtype in which cells are found.
  template <class Visit>
  decltype(auto) visit_points(Visit visit) const;

  /// Of the listed points, or without a list of the first.
  Voxels some(const int32_t* rows, int64_t count) const;

  std::string_view op_;
  const Context& context_;
  const Network& network_;
  const ScanSettings& scan_;
  const Tensor points_;
  const TensorOperation operation_;
  Placement placement_;  // If there are no bounds.
};

}  // namespace skerry::scan
