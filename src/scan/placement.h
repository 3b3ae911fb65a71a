// Where the grid of a network lies for one scan.
#pragma once

#include <array>
#include <string_view>

#include "skerry/network.h"

namespace skerry::scan {

/// All are in cells, along x, y and z.
struct Placement {
  int64_t volume() const;

  std::array<double, 3> origin{};
  std::array<double, 3> size{};
};

/// From the network's three axes.
Dims along_xyz(const ScanSettings& scan, Dims own);

/// The grid of settings that have bounds.
Placement bounded_grid(std::string_view op, const ScanSettings& scan,
                       const std::array<double, 6>& bounds);

/// The shape of a run on that grid, for a network whose own is `exported`.
Dims run_shape(const ScanSettings& scan, const Placement& grid, const Dims& exported);

/// A grid around the points, with room for `margin`, that starts at a multiple of `stride`. It
/// leaves out strays: points so far from most that no grid could hold both. `points` has dense
/// rows.
Placement place_grid(std::string_view op, const Context& context, const Tensor& points,
                     const std::array<double, 3>& voxel_size, const Dims& margin,
                     const Dims& stride);

}  // namespace skerry::scan
