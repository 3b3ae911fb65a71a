// How kernels see a scan's points and their cells.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "skerry/base/api.h"
#include "skerry/tensor.h"

namespace skerry::scan {

template <class T>
struct Points {
  static Points of(const Tensor& dense_rows) {
    return {dense_rows.data<T>(), dense_rows.strides()[0]};
  }

  SKERRY_HOST_DEVICE T at(int64_t point, int64_t column) const {
    return data[point * stride + column];
  }

  const T* data;
  int64_t stride;
};

/// From a coordinate to its place among the cells. With bounds that is `voxelize`'s formula.
/// Without, it does not involve the grid's origin, so that no rounding depends on where that is.
template <class Real>
struct Ruler {
  Ruler(const std::array<double, 3>& voxel_size, const double* lowest) {
    for (int axis = 0; axis < 3; ++axis) {
      size[axis] = static_cast<Real>(voxel_size[axis]);
      start[axis] = lowest != nullptr ? static_cast<Real>(lowest[axis]) : 0;
    }
  }

  SKERRY_HOST_DEVICE Real position(int axis, Real coordinate) const {
    return (coordinate - start[axis]) / size[axis];
  }

  Real size[3] = {};
  Real start[3] = {};
};

}  // namespace skerry::scan
