// The kernels that write a network's input from grouped points.
#pragma once

#include <cmath>
#include <cstdint>

#include "scan/cloud.h"
#include "scan/fields.h"
#include "scan/groups.h"
#include "skerry/network.h"

namespace skerry::scan {

/// Which rows each voxel has.
struct RowPlan {
  SKERRY_HOST_DEVICE int32_t kept(int64_t voxel) const {
    const int32_t size = groups.size(voxel);
    return size < max_points ? size : max_points;
  }

  SKERRY_HOST_DEVICE bool pads(int32_t kept_points) const {
    return rows == ScanRows::kPaddedPoints && kept_points < max_points;
  }

  SKERRY_HOST_DEVICE int64_t first_row(int64_t voxel) const {
    return rows == ScanRows::kVoxels ? voxel : first_rows[voxel];
  }

  GroupView groups;
  ScanRows rows;
  int32_t max_points;
  const int32_t* first_rows = nullptr;  ///< If the rows are points.
};

/// Each call writes one voxel's coordinates and features.
template <class T, class Real>
struct WriteRows {
  /// The channels whose sums are kept at once.
  static constexpr int kSums = 8;

  struct Voxel {
    int64_t cell[3];
    Real mean[3];
    Real centre[3];
  };

  SKERRY_HOST_DEVICE void operator()(int64_t number, int32_t* coords) const {
    const int32_t* points = plan.groups.points + plan.groups.begin(number);
    const int32_t kept = plan.kept(number);
    const int64_t first = plan.first_row(number);
    const Voxel voxel = voxel_of(points, kept);
    int64_t rows = 1;
    if (plan.rows == ScanRows::kVoxels) {
      write_means(voxel, points, kept, first);
    } else {
      for (int32_t i = 0; i < kept; ++i) write_point(voxel, points[i], first + i);
      rows = kept + (plan.pads(kept) ? 1 : 0);
      for (int64_t c = 0; c < channels && rows > kept; ++c) store(first + kept, c, 0);
    }
    for (int64_t row = first; row < first + rows; ++row) {
      int32_t* site = coords + row * (1 + cloud.axes);
      site[0] = 0;
      for (int axis = 0; axis < cloud.axes; ++axis)
        site[cloud.place[axis]] = static_cast<int32_t>(voxel.cell[axis] - cloud.origin[axis]);
    }
  }

  SKERRY_HOST_DEVICE bool needs(int field, int count = 1) const {
    return (made >> field & ((1U << count) - 1)) != 0;
  }

  SKERRY_HOST_DEVICE Voxel voxel_of(const int32_t* points, int32_t kept) const {
    Voxel voxel{};
    for (int axis = 0; axis < 3; ++axis) {
      voxel.cell[axis] =
          cloud.cell_at(axis, cloud.ruler.position(axis, cloud.coordinate(points[0], axis)));
      voxel.centre[axis] =
          static_cast<Real>(voxel.cell[axis]) * cloud.ruler.size[axis] + cloud.centre[axis];
    }
    if (!needs(kFromMean, 3)) return voxel;
    double sums[3] = {};
    for (int32_t i = 0; i < kept; ++i) {
      for (int axis = 0; axis < 3; ++axis) sums[axis] += cloud.coordinate(points[i], axis);
    }
    for (int axis = 0; axis < 3; ++axis) voxel.mean[axis] = static_cast<Real>(sums[axis] / kept);
    return voxel;
  }

  SKERRY_HOST_DEVICE static Real length_of(const Real* v) {
    return std::sqrt(v[0] * v[0] + v[1] * v[1] + v[2] * v[2]);
  }

  /// Leaves out those that are costly and that no channel needs.
  SKERRY_HOST_DEVICE void make_fields(const Voxel& voxel, int32_t point, Real* fields) const {
    if (made == 0) return;
    Real given[3];
    for (int axis = 0; axis < 3; ++axis) {
      given[axis] = cloud.coordinate(point, axis);
      fields[kFromMean + axis] = given[axis] - voxel.mean[axis];
      fields[kFromCentre + axis] = given[axis] - voxel.centre[axis];
    }
    for (int axis = 0; axis < 3 && needs(kInCell, 3); ++axis) {
      fields[kInCell + axis] =
          cloud.ruler.position(axis, given[axis]) - static_cast<Real>(voxel.cell[axis]) - Real(0.5);
    }
    fields[kOne] = 1;
    if (needs(kDistance)) fields[kDistance] = length_of(given);
    if (needs(kDistanceFromCentre)) fields[kDistanceFromCentre] = length_of(fields + kFromCentre);
  }

  SKERRY_HOST_DEVICE Real value(int32_t point, const Real* fields, int64_t channel) const {
    const int32_t source = sources[channel];
    return source >= 0 ? static_cast<Real>(cloud.points.at(point, source)) : fields[~source];
  }

  SKERRY_HOST_DEVICE void write_point(const Voxel& voxel, int32_t point, int64_t row) const {
    Real fields[kMadeFieldCount] = {};
    make_fields(voxel, point, fields);
    for (int64_t c = 0; c < channels; ++c) store(row, c, value(point, fields, c));
  }

  SKERRY_HOST_DEVICE void write_means(const Voxel& voxel, const int32_t* points, int32_t kept,
                                      int64_t row) const {
    if (kept == 1) return write_point(voxel, points[0], row);
    Real fields[kMadeFieldCount] = {};
    for (int64_t first = 0; first < channels; first += kSums) {
      const int64_t width = channels - first < kSums ? channels - first : kSums;
      double sums[kSums] = {};
      for (int32_t i = 0; i < kept; ++i) {
        make_fields(voxel, points[i], fields);
        for (int64_t c = 0; c < width; ++c) sums[c] += value(points[i], fields, first + c);
      }
      for (int64_t c = 0; c < width; ++c) store(row, first + c, static_cast<Real>(sums[c] / kept));
    }
  }

  SKERRY_HOST_DEVICE void store(int64_t row, int64_t channel, Real feature) const {
    if (narrow != nullptr) {
      narrow[row * channels + channel] = static_cast<float>(feature);
    } else {
      wide[row * channels + channel] = feature;
    }
  }

  Cloud<T, Real> cloud;
  RowPlan plan;
  const int32_t* sources;  ///< Each channel's column, or the complement of its made field.
  int64_t channels;
  unsigned made;  ///< A bit for each made field that a channel has.

  // The features are one of these.
  float* narrow;
  double* wide;
};

}  // namespace skerry::scan
