// One source for both platforms.
#include "scan/voxelizer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/check.h"
#include "base/interrupt.h"
#include "base/real.h"
#include "scan/points.h"
#include "scan/select.h"
#include "scan/settings.h"
#include "skerry/conv/rulebook.h"
#include "skerry/dense/copy.h"

namespace skerry::scan {
namespace {

constexpr int64_t kMostShares = 256;

/// Writes three coordinates for `voxelize`, and then the channels. Without bounds the coordinates
/// are whole cells from `origin`.
template <class T, class Real>
struct FillTable {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const int32_t* sources, Real* table) const {
    const int64_t point = rows != nullptr ? rows[i] : i;
    Real* row = table + i * (3 + channels);
    Real places[3];
    for (int axis = 0; axis < 3; ++axis) {
      const auto given = static_cast<Real>(points.at(point, axis));
      const Real position = ruler.position(axis, given);
      const Real cell = std::floor(position);
      row[axis] = is_bounded ? given : cell - origin[axis];
      places[axis] = position - cell - Real(0.5);
    }
    for (int64_t c = 0; c < channels; ++c) {
      row[3 + c] = sources[c] >= 0      ? static_cast<Real>(points.at(point, sources[c]))
                   : sources[c] == kOne ? 1
                                        : places[sources[c] - kPlaceAlongX];
    }
  }

  Points<T> points;
  Ruler<Real> ruler;
  const int32_t* rows;
  int64_t channels;
  bool is_bounded;
  Real origin[3] = {};
};

struct SwapXAndZ {
  SKERRY_HOST_DEVICE void operator()(int64_t i, int32_t* coords) const {
    const int32_t z = coords[4 * i + 1];
    coords[4 * i + 1] = coords[4 * i + 3];
    coords[4 * i + 3] = z;
  }
};

/// By a hash of the cell, so that a cell's points stay together and the shares are even.
template <class T, class Real>
struct ChooseShare {
  SKERRY_HOST_DEVICE void operator()(int64_t i, uint8_t* shares) const {
    uint64_t hash = 0;
    for (int axis = 0; axis < 3; ++axis) {
      const Real cell = std::floor(ruler.position(axis, static_cast<Real>(points.at(i, axis))));
      if (std::abs(cell) < Real(0x1p62)) hash += static_cast<int64_t>(cell);
      hash *= 0x9e3779b97f4a7c15;
    }
    shares[i] = static_cast<uint8_t>((hash >> 32) * count >> 32);
  }

  Points<T> points;
  Ruler<Real> ruler;
  uint64_t count;
};

struct IsInShare {
  SKERRY_HOST_DEVICE bool operator()(int32_t point) const { return shares[point] == share; }

  const uint8_t* shares;
  int64_t share;
};

struct NumberVoxels {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const int32_t* rows, const int32_t* within_share,
                                     int32_t* point_to_voxel) const {
    point_to_voxel[rows[i]] = within_share[i] < 0 ? -1 : first + within_share[i];
  }

  int32_t first;
};

Tensor checked_points(std::string_view op, const Context& context, const ScanSettings& scan,
                      const Tensor& points) {
  const std::vector<std::string> columns = scan.columns();
  Arguments(op, context).check("points", points, 2);
  check_dtype<float, double>(op, "points", points.dtype());
  if (points.shape()[1] != std::ssize(columns)) {
    fail(op, "points must have the columns {}, got shape {}", fmt::join(columns, ", "),
         points.shape());
  }
  if (points.shape()[0] >= kMaxRows)
    fail(op, "points must have fewer than {} rows, got {}", kMaxRows, points.shape()[0]);
  return with_dense_rows(context, points);
}

}  // namespace

Voxelizer::Voxelizer(std::string_view op, const Context& context, const Network& network,
                     const Tensor& points, FunctionRef<Dims()> margin)
    : op_(op),
      context_(context),
      network_(network),
      scan_(settings_of(op, network)),
      points_(checked_points(op, context, scan_, points)),
      operation_(context.stream(), op, {&points_}, {}) {
  if (scan_.bounds) return;
  const auto along_xyz = [&](Dims own) {
    if (scan_.axes == "zyx") std::ranges::reverse(own);
    return own;
  };
  placement_ = place_grid(op, context, points_, scan_.voxel_size, along_xyz(margin()),
                          along_xyz(network.stride()));
}

template <class Visit>
decltype(auto) Voxelizer::visit_points(Visit visit) const {
  return visit_dtype<float, double>(points_.dtype(), [&]<class T>() {
    const auto points = Points<T>::of(points_);
    return scan_.bounds ? visit(points, Ruler<T>(scan_.voxel_size, scan_.bounds->data()))
                        : visit(points, Ruler<double>(scan_.voxel_size, nullptr));
  });
}

Voxels Voxelizer::some(const int32_t* rows, int64_t count) const {
  const std::vector<std::string> columns = scan_.columns();
  std::vector<int32_t> sources;
  sources.reserve(scan_.fields.size());
  for (const std::string& field : scan_.fields) {
    sources.push_back(made_field(field).value_or(
        static_cast<int32_t>(std::ranges::find(columns, field) - columns.begin())));
  }
  const Tensor list = Tensor::from_values(context_, sources, {std::ssize(sources)});
  const Tensor table = visit_points([&]<class T, class Real>(Points<T> points, Ruler<Real> ruler) {
    FillTable<T, Real> fill{points, ruler, rows, list.size(), scan_.bounds.has_value()};
    std::ranges::copy(placement_.origin, fill.origin);
    Tensor filled = Tensor::empty(context_, {count, 3 + fill.channels}, dtype_of<Real>());
    for_range(context_.stream(), {count, op_, kIndexGrain}, fill, list.view<const int32_t>(),
              filled.view<Real>());
    return filled;
  });

  const auto& [x, y, z] = placement_.size;
  const std::array bounds = scan_.bounds.value_or(std::array<double, 6>{0, 0, 0, x, y, z});
  const std::array size = scan_.bounds ? scan_.voxel_size : std::array<double, 3>{1, 1, 1};
  Voxels voxels = voxelize(context_, table, size, {bounds, {}, scan_.max_points_per_voxel});
  if (voxels.num_over_cap > 0) {
    // A point past the cap takes no part in the features, but it does lie in the voxel.
    voxels.point_to_voxel = voxelize(context_, table, size, {bounds}).point_to_voxel;
  }
  voxels.features = astype(context_, voxels.features.slice(1, {3}), sum_dtype(network_.dtype()));
  if (scan_.axes == "xyz") {
    for_range(context_.stream(), {voxels.coords.shape()[0], op_}, SwapXAndZ{},
              voxels.coords.view<int32_t>());
    std::ranges::reverse(voxels.shape);
  }
  for (size_t axis = 0; axis < 3; ++axis) {
    if (scan_.bounds) {
      // SECOND's grid is one cell higher than its bounds.
      voxels.shape[axis] = std::max(voxels.shape[axis], network_.shape()[axis]);
    } else {
      voxels.origin[axis] = placement_.origin[axis] * scan_.voxel_size[axis];
    }
  }
  return voxels;
}

Survey Voxelizer::in_shares(int64_t share_size) const {
  const int64_t count = points_.shape()[0];
  const int64_t share_count = std::min(ceil_div(count, share_size), kMostShares);
  if (share_count <= 1) {
    const Voxels voxels = all();
    return {voxels.features, voxels.coords, voxels.point_to_voxel, voxels.shape};
  }
  const Stream& stream = context_.stream();
  Buffer<uint8_t> shares(context_, count);
  visit_points([&]<class T, class Real>(Points<T> points, Ruler<Real> ruler) {
    for_range(stream, {count, op_, kIndexGrain},
              ChooseShare<T, Real>{points, ruler, static_cast<uint64_t>(share_count)},
              shares.view());
  });
  // Rows that stay unused are never touched, and so take none of the CPU's memory.
  Survey survey{
      Tensor::empty(context_, {count, network_.in_channels()}, sum_dtype(network_.dtype())),
      Tensor::empty(context_, {count, 4}, DType::kInt32),
      Tensor::empty(context_, {count}, DType::kInt32),
      {}};
  int64_t done = 0;
  for (int64_t share = 0; share < share_count; ++share) {
    poll_interrupt();
    const Buffer<int32_t> rows = select(context_, nullptr, count, IsInShare{shares.data(), share});
    const Voxels part = some(rows.data(), rows.size());
    const Slice span{done, done + part.coords.shape()[0]};
    copy_elements(stream, part.features, survey.features.slice(0, span));
    copy_elements(stream, part.coords, survey.coords.slice(0, span));
    for_range(stream, {rows.size(), op_}, NumberVoxels{static_cast<int32_t>(done)}, rows.view(),
              part.point_to_voxel.view<const int32_t>(), survey.point_to_voxel.view<int32_t>());
    done += part.coords.shape()[0];
    survey.shape = part.shape;
  }
  survey.features = survey.features.slice(0, {0, done});
  survey.coords = survey.coords.slice(0, {0, done});
  return survey;
}

}  // namespace skerry::scan
