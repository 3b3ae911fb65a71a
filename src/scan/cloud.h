// A scan's points on a network's grid, as kernels see them.
#pragma once

#include <cmath>
#include <cstdint>

#include "ops/primitives.h"
#include "scan/placement.h"
#include "scan/points.h"

namespace skerry::scan {

/// `Real` is the dtype in which cells are found. All arrays are along x, y and z.
template <class T, class Real>
struct Cloud {
  Cloud(const Tensor& dense_rows, const ScanSettings& scan, const Placement& grid)
      : points(Points<T>::of(dense_rows)),
        ruler(scan.voxel_size, scan.bounds ? scan.bounds->data() : nullptr),
        axes(static_cast<int>(scan.axes.size())) {
    for (int axis = 0; axis < 3; ++axis) {
      lowest[axis] = static_cast<Real>(scan.crop ? (*scan.crop)[axis] : -HUGE_VAL);
      highest[axis] = static_cast<Real>(scan.crop ? (*scan.crop)[3 + axis] : HUGE_VAL);
      first[axis] = grid.origin[axis];
      end[axis] = grid.origin[axis] + grid.size[axis];
      origin[axis] = static_cast<int64_t>(grid.origin[axis]);
      centre[axis] = static_cast<Real>(scan.voxel_size[axis] / 2 + ruler.start[axis]);
    }
    uint64_t cells = 1;
    for (int column = axes; column > 0; --column) {
      const int axis = scan.axes[column - 1] - 'x';
      place[axis] = column;
      weight[axis] = cells;
      cells *= static_cast<uint64_t>(grid.size[axis]);
    }
  }

  SKERRY_HOST_DEVICE Real coordinate(int64_t point, int axis) const {
    return static_cast<Real>(points.at(point, axis));
  }

  /// The floor of a position that is on the grid. `std::floor` is a call on older processors.
  SKERRY_HOST_DEVICE int64_t cell_at(int axis, Real position) const {
    if (axis >= axes) return 0;
    const auto whole = static_cast<int64_t>(position);
    return whole - (position < static_cast<Real>(whole) ? 1 : 0);
  }

  /// Keys sort as the network's sites do. A point that is cropped or off the grid has `kNone`.
  SKERRY_HOST_DEVICE uint64_t key_of(int64_t point) const {
    Real positions[3];
    bool is_inside = true;
    for (int axis = 0; axis < 3; ++axis) {
      const Real given = coordinate(point, axis);
      const double position = positions[axis] = ruler.position(axis, given);
      is_inside &= (given >= lowest[axis]) & (given <= highest[axis]);
      is_inside &= (axis >= axes) | ((position >= first[axis]) & (position < end[axis]));
    }
    if (!is_inside) return kNone;
    uint64_t key = 0;
    for (int axis = 0; axis < 3; ++axis)
      key += static_cast<uint64_t>(cell_at(axis, positions[axis]) - origin[axis]) * weight[axis];
    return key;
  }

  Points<T> points;
  Ruler<Real> ruler;
  int axes;  ///< With two, z has one cell of any height.

  // The crop.
  Real lowest[3] = {};
  Real highest[3] = {};

  // The grid's cells.
  double first[3] = {};
  double end[3] = {};
  int64_t origin[3] = {};  ///< `first` again.

  Real centre[3] = {};      ///< That of cell 0.
  uint64_t weight[3] = {};  ///< What a step adds to a key.
  int place[3] = {};        ///< The column among a site's coordinates.
};

}  // namespace skerry::scan
