// One source for both platforms.
#include "scan/adjust.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/visit_dtype.h"
#include "ops/primitives.h"
#include "skerry/dense/copy.h"
#include "skerry/runtime/for_range.h"

namespace skerry::scan {
namespace {

constexpr std::string_view kAdjust = "adjust a scan";

/// Keys that ascend with their numbers, and the complements of such.
struct ColumnEnds {
  uint64_t lowest[3];
  uint64_t not_highest[3];
};

template <class T>
struct FindColumnEnds {
  SKERRY_HOST_DEVICE void operator()(int64_t row, ColumnEnds* ends) const {
    const T* own = values + row * stride;
    for (int64_t i = 0; i < count; ++i) {
      if (!std::isfinite(static_cast<double>(own[i]))) return;
    }
    for (int64_t i = 0; i < count; ++i) {
      const auto bits = detail::reuse_bits<uint64_t>(static_cast<double>(own[i]));
      const uint64_t key = bits >> 63 != 0 ? ~bits : bits | uint64_t{1} << 63;
      lower_to(&ends->lowest[i], key);
      lower_to(&ends->not_highest[i], ~key);
    }
  }

  const T* values;
  int64_t stride;
  int64_t count;
};

struct Interval {
  double middle() const { return (low + high) / 2; }

  double low;
  double high;
};

/// Of up to three columns, over the rows that are finite in them. Zeros if there are none. Waits.
std::vector<Interval> intervals_of(const Context& context, const Tensor& matrix) {
  auto found = new_verdict<ColumnEnds>(context);
  visit_dtype<float, double, int32_t>(matrix.dtype(), [&]<class T>() {
    for_range(context.stream(), {matrix.shape()[0], kAdjust, 4 * kIndexGrain},
              FindColumnEnds<T>{matrix.data<T>(), matrix.strides()[0], matrix.shape()[1]},
              found.view());
  });
  const ColumnEnds ends = read_element(context, found.view());
  const auto number_of = [&](uint64_t key) {
    const uint64_t bits = key >> 63 != 0 ? key ^ uint64_t{1} << 63 : ~key;
    return ends.lowest[0] == kNone ? 0 : detail::reuse_bits<double>(bits);
  };
  std::vector<Interval> intervals(matrix.shape()[1]);
  for (size_t i = 0; i < intervals.size(); ++i)
    intervals[i] = {number_of(ends.lowest[i]), number_of(~ends.not_highest[i])};
  return intervals;
}

/// (clamp(value) - shift) × scale, for a value that is finite.
struct ColumnChange {
  double shift = 0;
  double scale = 1;
  double low = -INFINITY;
  double high = INFINITY;
};

template <class T>
struct ChangeColumn {
  SKERRY_HOST_DEVICE void operator()(int64_t row) const {
    const double value = values[row * stride];
    if (!std::isfinite(value)) return;
    const double held = value < change.low ? change.low : value > change.high ? change.high : value;
    values[row * stride] = static_cast<T>((held - static_cast<T>(change.shift)) * change.scale);
  }

  T* values;
  int64_t stride;
  ColumnChange change;
};

void change_column(const Context& context, const Tensor& matrix, int64_t column,
                   const ColumnChange& change) {
  if (matrix.size() == 0) return;
  visit_dtype<float, double, int32_t>(matrix.dtype(), [&]<class T>() {
    for_range(context.stream(), {matrix.shape()[0], kAdjust},
              ChangeColumn<T>{matrix.mutable_data<T>() + column, matrix.strides()[0], change});
  });
}

}  // namespace

Table moved_points(const Context& context, const ScanSettings& scan, Table table) {
  if (!scan.clip && scan.centre == ScanCentre::kOff) return table;
  const Tensor points = Tensor::empty(context, table.points.shape(), table.points.dtype());
  copy_to(context, table.points, points);
  for (int axis = 0; axis < 3 && scan.clip; ++axis)
    change_column(context, points, axis,
                  {.low = (*scan.clip)[axis], .high = (*scan.clip)[3 + axis]});
  if (scan.centre != ScanCentre::kOff) {
    const std::vector<Interval> extent = intervals_of(context, points.slice(1, {0, 3}));
    for (int axis = 0; axis < 2; ++axis)
      change_column(context, points, axis, {extent[axis].middle()});
    if (scan.centre == ScanCentre::kFloor) change_column(context, points, 2, {extent[2].low});
  }
  table.points = points;
  return table;
}

void scale_fields(const Context& context, const ScanSettings& scan, const Tensor& features) {
  for (int64_t column = 0; column < std::ssize(scan.scales); ++column) {
    if (scan.scales[column] != 1)
      change_column(context, features, column, {.scale = scan.scales[column]});
  }
}

Dims anchor_rows(const Context& context, const ScanSettings& scan, const Tensor& features,
                 const Tensor& coords) {
  for (int64_t column = 0; column < std::ssize(scan.fields) && scan.centre_rows; ++column) {
    if (scan.fields[column] != "x" && scan.fields[column] != "y") continue;
    const Interval extent = intervals_of(context, features.slice(1, {column, column + 1}))[0];
    change_column(context, features, column, {extent.middle()});
  }
  Dims lowered(scan.axes.size());
  if (!scan.from_corner) return lowered;
  const std::vector<Interval> extent =
      intervals_of(context, coords.slice(1, {1, coords.shape()[1]}));
  for (int64_t axis = 0; axis < std::ssize(lowered); ++axis) {
    change_column(context, coords, 1 + axis, {extent[axis].low});
    lowered[axis] = static_cast<int64_t>(extent[axis].low);
  }
  return lowered;
}

}  // namespace skerry::scan
