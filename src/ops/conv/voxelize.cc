// One source for both platforms: sort the points by cell, then number the cells by arrival.
#include "skerry/conv/voxelize.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/check.h"
#include "base/math.h"
#include "base/visit_dtype.h"
#include "ops/conv/geometry.h"
#include "ops/primitives.h"
#include "skerry/runtime/for_range.h"
#include "tensor/operands.h"

namespace skerry {
namespace {

constexpr std::string_view kVoxelize = "voxelize";
constexpr uint64_t kSignBit = uint64_t{1} << 63;

template <class T>
struct Cloud {
  SKERRY_HOST_DEVICE const T* point(int64_t i) const { return data + i * stride; }

  SKERRY_HOST_DEVICE bool is_finite(int64_t i) const {
    bool finite = true;
    for (int64_t column = 0; column < columns; ++column) finite &= std::isfinite(point(i)[column]);
    return finite;
  }

  const T* data;
  int64_t size;
  int64_t columns;
  int64_t stride;
};

/// An integer that is ordered as `value` is, so that integer atomics can find extremes.
SKERRY_HOST_DEVICE uint64_t rank_of(double value) {
  const auto bits = detail::reuse_bits<uint64_t>(value);
  return (bits & kSignBit) != 0 ? ~bits : bits | kSignBit;
}

double value_of(uint64_t rank) {
  return std::bit_cast<double>((rank & kSignBit) != 0 ? rank & ~kSignBit : ~rank);
}

struct Extremes {
  uint64_t lowest[3];
  uint64_t not_highest[3];
};

template <class T>
struct FindExtremes {
  SKERRY_HOST_DEVICE void operator()(int64_t i, Extremes* extremes) const {
    if (!cloud.is_finite(i)) return;
    for (int axis = 0; axis < 3; ++axis) {
      const uint64_t rank = rank_of(cloud.point(i)[axis]);
      lower_to(&extremes->lowest[axis], rank);
      lower_to(&extremes->not_highest[axis], ~rank);
    }
  }

  Cloud<T> cloud;
};

/// x, y, z, in the points' own precision.
template <class T>
struct VoxelLattice {
  SKERRY_HOST_DEVICE T cell(int axis, T position) const {
    return std::floor((position - origin[axis]) / size[axis]);
  }

  T origin[3];
  T size[3];
};

struct Tally {
  uint32_t not_finite;
  uint32_t in_range;
};

template <class T>
struct KeyPoint {
  SKERRY_HOST_DEVICE void operator()(int64_t i, uint64_t* keys, int32_t* order,
                                     Tally* tally) const {
    order[i] = static_cast<int32_t>(i);
    keys[i] = kNone;
    if (!cloud.is_finite(i)) {
      add_to(&tally->not_finite, 1);
      return;
    }
    int64_t site[4] = {};
    for (int axis = 0; axis < 3; ++axis) {
      const double cell = lattice.cell(axis, cloud.point(i)[axis]);
      if (cell < 0 || cell >= static_cast<double>(grid.size[2 - axis])) return;
      site[3 - axis] = static_cast<int64_t>(cell);
    }
    keys[i] = grid.key_of(site);
  }

  Cloud<T> cloud;
  VoxelLattice<T> lattice;
  conv::Grid grid;
};

/// The points by cell, and within a cell by arrival. Dropped ones come last.
struct Sorted {
  SKERRY_HOST_DEVICE bool opens_cell(int64_t i) const {
    return keys[i] != kNone && (i == 0 || keys[i] != keys[i - 1]);
  }

  const uint64_t* keys;
  const int32_t* order;
  int64_t size;
};

struct MarkFirstPoint {
  SKERRY_HOST_DEVICE void operator()(int64_t i, int32_t* marks, Tally* tally) const {
    marks[sorted.order[i]] = sorted.opens_cell(i) ? 1 : 0;
    if (sorted.keys[i] != kNone && (i + 1 == sorted.size || sorted.keys[i + 1] == kNone)) {
      tally->in_range = static_cast<uint32_t>(i + 1);
    }
  }

  Sorted sorted;
};

template <class T>
struct FillVoxel {
  SKERRY_HOST_DEVICE void operator()(int64_t first, const int32_t* numbers, T* features,
                                     int32_t* coords, int32_t* counts,
                                     int32_t* point_to_voxel) const {
    if (!sorted.opens_cell(first)) return;
    const int64_t voxel = numbers[sorted.order[first]];
    if (voxel >= voxels) return;
    int64_t end = first;
    while (end < sorted.size && end - first < max_points &&
           sorted.keys[end] == sorted.keys[first]) {
      point_to_voxel[sorted.order[end++]] = static_cast<int32_t>(voxel);
    }
    counts[voxel] = static_cast<int32_t>(end - first);
    grid.site_of(sorted.keys[first], coords + 4 * voxel);
    for (int64_t column = 0; column < cloud.columns; ++column) {
      double sum = 0;
      for (int64_t i = first; i < end; ++i) sum += cloud.point(sorted.order[i])[column];
      features[voxel * cloud.columns + column] = static_cast<T>(sum / counts[voxel]);
    }
  }

  Cloud<T> cloud;
  Sorted sorted;
  conv::Grid grid;
  int64_t voxels;
  int64_t max_points;
};

struct MarkKept {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const int32_t* point_to_voxel,
                                     int32_t* marks) const {
    marks[i] = point_to_voxel[i] >= 0 ? 1 : 0;
  }
};

int64_t checked_cap(std::string_view name, std::optional<int64_t> cap) {
  if (cap && *cap < 1) fail(kVoxelize, "{} must be at least 1, got {}", name, *cap);
  return cap.value_or(INT64_MAX);
}

/// Sets the lattice's origin, and returns the number of cells along x, y and z.
template <class T>
std::array<double, 3> fit_to_points(const Context& context, const Cloud<T>& cloud,
                                    VoxelLattice<T>& lattice) {
  auto found = new_verdict<Extremes>(context);
  for_range(context.stream(), {cloud.size, kVoxelize, kIndexGrain}, FindExtremes<T>{cloud},
            found.view());
  const Extremes extremes = read_element(context, found.view());
  std::array<double, 3> cells{1, 1, 1};
  for (int axis = 0; axis < 3 && extremes.lowest[0] != kNone; ++axis) {
    lattice.origin[axis] = static_cast<T>(value_of(extremes.lowest[axis]));
    cells[axis] += lattice.cell(axis, static_cast<T>(value_of(~extremes.not_highest[axis])));
  }
  return cells;
}

template <class T>
std::array<double, 3> fit_to_bounds(const std::array<double, 6>& bounds,
                                    const std::array<double, 3>& voxel_size,
                                    VoxelLattice<T>& lattice) {
  std::array<double, 3> cells{};
  for (int axis = 0; axis < 3; ++axis) {
    lattice.origin[axis] = static_cast<T>(bounds[axis]);
    cells[axis] = std::round((bounds[axis + 3] - bounds[axis]) / voxel_size[axis]);
    if (!std::isfinite(cells[axis]) || cells[axis] < 1) {
      fail(kVoxelize,
           "bounds must be finite, the lowest x, y, z and then the highest, at least a voxel "
           "apart, got {}",
           bounds);
    }
  }
  return cells;
}

conv::Grid checked_grid(const std::array<double, 3>& cells) {
  if (std::ranges::max(cells) > kMaxRows || cells[0] * cells[1] * cells[2] >= 0x1p63) {
    fail(kVoxelize,
         "the grid would have {} cells along x, y, z, but the limits are {} on an axis and "
         "2^63 in all: give tighter bounds or a larger voxel_size",
         cells, kMaxRows);
  }
  return conv::Grid::checked(kVoxelize, Dims(cells.rbegin(), cells.rend()));
}

/// The sum of `marks` but the last, which receives it. Waits.
int64_t scan_marks(const Context& context, Buffer<int32_t>& marks) {
  exclusive_scan(context, marks);
  return read_element(context, marks.view(), marks.size() - 1);
}

template <class T>
Voxels voxelize_cloud(const Context& context, const Cloud<T>& cloud,
                      const std::array<double, 3>& voxel_size, const VoxelizeOptions& options) {
  const Stream& stream = context.stream();
  const Range each_point{cloud.size, kVoxelize, kIndexGrain};
  const int64_t max_voxels = checked_cap("max_voxels", options.max_voxels);
  const int64_t max_points = checked_cap("max_points_per_voxel", options.max_points_per_voxel);
  VoxelLattice<T> lattice{};
  std::ranges::copy(voxel_size, lattice.size);
  if (!std::ranges::all_of(lattice.size, [](T size) { return std::isfinite(size) && size > 0; })) {
    fail(kVoxelize, "voxel_size must be positive and finite, got {}", voxel_size);
  }
  const conv::Grid grid =
      checked_grid(options.bounds ? fit_to_bounds(*options.bounds, voxel_size, lattice)
                                  : fit_to_points(context, cloud, lattice));

  Buffer<uint64_t> keys(context, cloud.size);
  Buffer<int32_t> order(context, cloud.size);
  auto tally = Buffer<Tally>::zeros(context, 1);
  for_range(stream, each_point, KeyPoint<T>{cloud, lattice, grid}, keys.view(), order.view(),
            tally.view());
  // Bits enough for one more than the last key, so that those of kNone sort after every cell.
  sort_by_key(context, keys, order, std::bit_width(static_cast<uint64_t>(grid.volume)));
  const Sorted sorted{keys.data(), order.data(), cloud.size};
  auto numbers = Buffer<int32_t>::zeros(context, cloud.size + 1);
  for_range(stream, each_point, MarkFirstPoint{sorted}, numbers.view(), tally.view());
  const int64_t count = std::min(scan_marks(context, numbers), max_voxels);
  const Tally counted = read_element(context, tally.view());

  Voxels voxels{Tensor::empty(context, {count, cloud.columns}, dtype_of<T>()),
                Tensor::empty(context, {count, 4}, DType::kInt32),
                Tensor::empty(context, {count}, DType::kInt32),
                Tensor::empty(context, {cloud.size}, DType::kInt32),
                grid.shape(),
                {lattice.origin[0], lattice.origin[1], lattice.origin[2]},
                counted.not_finite,
                cloud.size - counted.not_finite - counted.in_range};
  const BufferView<int32_t> point_to_voxel = voxels.point_to_voxel.view<int32_t>();
  fill8_async(stream, point_to_voxel, 0xff);
  for_range(stream, each_point, FillVoxel<T>{cloud, sorted, grid, count, max_points},
            numbers.const_view(), voxels.features.view<T>(), voxels.coords.view<int32_t>(),
            voxels.counts.view<int32_t>(), point_to_voxel);
  if (options.max_voxels || options.max_points_per_voxel) {
    for_range(stream, {cloud.size, kVoxelize}, MarkKept{}, point_to_voxel.as_const(),
              numbers.view());
    voxels.num_over_cap = counted.in_range - scan_marks(context, numbers);
  }
  return voxels;
}

}  // namespace

Voxels voxelize(const Context& context, const Tensor& points,
                const std::array<double, 3>& voxel_size, const VoxelizeOptions& options) {
  Arguments(kVoxelize, context).check("points", points, 2);
  check_dtype<float, double>(kVoxelize, "points", points.dtype());
  const Dims& shape = points.shape();
  if (shape[1] < 3)
    fail(kVoxelize, "points must have columns x, y and z at least, got shape {}", shape);
  if (shape[0] >= kMaxRows)
    fail(kVoxelize, "points must have fewer than {} rows, got {}", kMaxRows, shape[0]);
  const Tensor rows = with_dense_rows(context, points);
  const TensorOperation operation(context.stream(), kVoxelize, {&rows}, {});
  return visit_dtype<float, double>(points.dtype(), [&]<class T>() {
    return voxelize_cloud(context, Cloud<T>{rows.data<T>(), shape[0], shape[1], rows.strides()[0]},
                          voxel_size, options);
  });
}

}  // namespace skerry
