// One source for both platforms.
#include "scan/placement.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/check.h"
#include "base/math.h"
#include "base/visit_dtype.h"
#include "ops/primitives.h"
#include "scan/points.h"
#include "skerry/dense/copy.h"
#include "skerry/runtime/for_range.h"

namespace skerry::scan {
namespace {

/// Past this, float64 no longer tells cells apart.
constexpr double kLastCell = 0x1p52;

// The limits of a grid. An axis of millimetres may be over 500 km long.
constexpr double kLongestAxis = 0x1p29;
constexpr double kLargestVolume = 0x1p62;

/// The points by which the middle of a scan is found.
constexpr int64_t kSampleSize = 4096;

/// The cells that count.
struct Vicinity {
  SKERRY_HOST_DEVICE bool holds(const double* cells) const {
    for (int axis = 0; axis < 3; ++axis) {
      const bool is_near = std::abs(cells[axis] - middle[axis]) <= radius;  // Not so for a NaN.
      if (!is_near || std::abs(cells[axis]) >= kLastCell) return false;
    }
    return true;
  }

  double middle[3] = {};
  double radius = kLastCell;
};

/// Cells plus `kLastCell`, which makes them positive.
struct CellRange {
  uint64_t lowest[3];
  uint64_t not_highest[3];
};

template <class T>
struct FindCellRange {
  SKERRY_HOST_DEVICE void operator()(int64_t i, CellRange* range) const {
    double cells[3];
    for (int axis = 0; axis < 3; ++axis)
      cells[axis] = std::floor(ruler.position(axis, points.at(i, axis)));
    if (!vicinity.holds(cells)) return;
    for (int axis = 0; axis < 3; ++axis) {
      lower_to(&range->lowest[axis], static_cast<uint64_t>(cells[axis] + kLastCell));
      lower_to(&range->not_highest[axis], ~static_cast<uint64_t>(cells[axis] + kLastCell));
    }
  }

  Points<T> points;
  Ruler<double> ruler;
  Vicinity vicinity;
};

using Cell = std::array<double, 3>;

/// The cells of evenly spaced points, less those that have none.
std::vector<Cell> sample_cells(const Context& context, const Tensor& points,
                               const Ruler<double>& ruler) {
  const Slice spaced{.step = ceil_div(points.shape()[0], kSampleSize)};
  const std::vector<double> values =
      astype(context, points.slice(0, spaced).slice(1, {.stop = 3}), DType::kFloat64)
          .to_vector<double>();
  std::vector<Cell> cells;
  for (size_t i = 0; i < values.size(); i += 3) {
    Cell cell{};
    for (int axis = 0; axis < 3; ++axis)
      cell[axis] = std::floor(ruler.position(axis, values[i + axis]));
    if (Vicinity().holds(cell.data())) cells.push_back(cell);
  }
  return cells;
}

bool fits(const Placement& grid) {
  return std::ranges::max(grid.size) <= kLongestAxis &&
         grid.size[0] * grid.size[1] * grid.size[2] < kLargestVolume;
}

}  // namespace

int64_t Placement::volume() const {
  return static_cast<int64_t>(size[0]) * static_cast<int64_t>(size[1]) *
         static_cast<int64_t>(size[2]);
}

Dims along_xyz(const ScanSettings& scan, Dims own) {
  if (scan.axes == "zyx") std::ranges::reverse(own);
  return own;
}

Placement bounded_grid(std::string_view op, const ScanSettings& scan,
                       const std::array<double, 6>& bounds) {
  Placement grid{.size = {1, 1, 1}};
  for (size_t axis = 0; axis < scan.axes.size(); ++axis)
    grid.size[axis] = std::round((bounds[3 + axis] - bounds[axis]) / scan.voxel_size[axis]);
  if (grid.size[0] * grid.size[1] * grid.size[2] >= 2 * kLargestVolume) {
    fail(op,
         "the grid would have {} cells along x, y, z, but the limit is 2^63 in all: give tighter "
         "bounds or a larger voxel_size",
         grid.size);
  }
  return grid;
}

Dims run_shape(const ScanSettings& scan, const Placement& grid, const Dims& exported) {
  Dims shape;
  for (const char axis : scan.axes) {
    const auto cells = static_cast<int64_t>(grid.size[axis - 'x']);
    // SECOND's grid is one cell higher than its bounds.
    shape.push_back(scan.bounds ? std::max(cells, exported[shape.size()]) : cells);
  }
  return shape;
}

Placement place_grid(std::string_view op, const Context& context, const Tensor& points,
                     const std::array<double, 3>& voxel_size, const Dims& margin,
                     const Dims& stride) {
  const Ruler<double> ruler(voxel_size, nullptr);
  const auto around = [&](const Vicinity& vicinity) {
    auto found = new_verdict<CellRange>(context);
    visit_dtype<float, double>(points.dtype(), [&]<class T>() {
      for_range(context.stream(), {points.shape()[0], op, kIndexGrain},
                FindCellRange<T>{Points<T>::of(points), ruler, vicinity}, found.view());
    });
    const CellRange range = read_element(context, found.view());
    const auto cell = [&](uint64_t raised) {
      return range.lowest[0] == kNone ? 0 : static_cast<double>(raised) - kLastCell;
    };
    Placement grid;
    for (int axis = 0; axis < 3; ++axis) {
      const auto step = static_cast<double>(stride[axis]);
      const auto room = static_cast<double>(margin[axis]);
      grid.origin[axis] = std::floor((cell(range.lowest[axis]) - room) / step) * step;
      grid.size[axis] =
          std::ceil((cell(~range.not_highest[axis]) + room + 1) / step) * step - grid.origin[axis];
    }
    return grid;
  };
  const Placement whole = around({});
  if (fits(whole)) return whole;

  std::vector<Cell> sample = sample_cells(context, points, ruler);
  const int64_t half = std::ssize(sample) / 2;
  Vicinity vicinity{.radius = kLongestAxis / 2};
  for (int axis = 0; axis < 3 && !sample.empty(); ++axis) {
    std::ranges::nth_element(sample, sample.begin() + half, {},
                             [axis](const Cell& cell) { return cell[axis]; });
    vicinity.middle[axis] = sample[half][axis];
  }
  const auto is_near = [&](const Cell& cell) { return vicinity.holds(cell.data()); };
  for (; vicinity.radius >= 1 && std::ranges::count_if(sample, is_near) > half;
       vicinity.radius /= 2) {
    if (const Placement grid = around(vicinity); fits(grid)) return grid;
  }
  fail(op,
       "the points lie {:g} x {:g} x {:g} cells apart, and a grid has 2^29 on an axis and 2^62 in "
       "all: no such grid holds most of them",
       whole.size[0], whole.size[1], whole.size[2]);
}

}  // namespace skerry::scan
