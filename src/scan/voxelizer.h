// From a scan's points to a network's input.
#pragma once

#include <cstdint>
#include <string_view>

#include "scan/placement.h"
#include "scan/table.h"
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
  /// Places the grid. `margin` is the room that the network needs around the points, along its own
  /// axes.
  Voxelizer(std::string_view op, const Context& context, const Network& network, Table table,
            FunctionRef<Dims()> margin);

  /// As `Network::voxelize` describes them.
  Voxels all() const;

  /// The same rows in the order that spares the network a sort.
  NetworkInput input() const;

  /// The same rows in some order, with the scratch of about `share_size` points. They are not yet
  /// anchored.
  Survey in_shares(int64_t share_size) const;

 private:
  struct Request;

  /// Calls `visit(cloud)`.
  template <class Visit>
  decltype(auto) visit_cloud(Visit visit) const;

  /// Whether the network is given the voxels in the order of their first points.
  bool sees_order() const;

  Tensor no_voxels() const;
  Voxels make(const Request& request) const;

  std::string_view op_;
  const Context& context_;
  const Network& network_;
  const ScanSettings& scan_;
  const Table table_;
  const TensorOperation operation_;
  const Placement placement_;
};

}  // namespace skerry::scan
