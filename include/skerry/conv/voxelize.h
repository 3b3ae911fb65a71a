// From a point cloud to the sites and features of a sparse tensor.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "skerry/base/api.h"
#include "skerry/base/dims.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry {

struct VoxelizeOptions {
  /// The lowest x, y, z, then the highest. The grid has round(extent / voxel_size) cells along each
  /// axis. By default it is the smallest one that starts at the points' minimum and holds them all.
  std::optional<std::array<double, 6>> bounds = {};

  /// Later voxels are dropped. Earlier ones still take the points that follow.
  std::optional<int64_t> max_voxels = {};

  /// A voxel's later points are dropped.
  std::optional<int64_t> max_points_per_voxel = {};
};

/// Voxels are in the order in which their first points arrive.
struct Voxels {
  Tensor features;        ///< [voxels, columns]: the mean of each column over a voxel's points.
  Tensor coords;          ///< int32 [voxels, 4]: batch (always 0), z, y, x.
  Tensor counts;          ///< int32 [voxels]: the points that each voxel kept.
  Tensor point_to_voxel;  ///< int32 [points]: each point's row above, or -1 if it was dropped.
  Dims shape;             ///< Of the grid: z, y, x.
  std::array<double, 3> origin{};  ///< The grid's lowest x, y, z.

  // The dropped points, by cause.
  int64_t num_not_finite = 0;  ///< With a NaN or an infinity in any column.
  int64_t num_out_of_range = 0;
  int64_t num_over_cap = 0;
};

/// `points` is float32 or float64 [points, columns], with x, y, z first, and `voxel_size` is x, y,
/// z too. A point's cell is floor((p - origin) / voxel_size) in the points' dtype. Waits for the
/// context's stream.
SKERRY_API Voxels voxelize(const Context& context, const Tensor& points,
                           const std::array<double, 3>& voxel_size,
                           const VoxelizeOptions& options = {});

}  // namespace skerry
