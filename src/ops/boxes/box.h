// The geometry of upright boxes, for both platforms.
#pragma once

#include <cmath>
#include <cstdint>

#include "skerry/base/api.h"

namespace skerry::boxes {

inline constexpr int64_t kBoxColumns = 7;

// Unlike `fmin` and `fmax`, these are one instruction on a CPU.
SKERRY_HOST_DEVICE inline double lesser(double a, double b) { return a < b ? a : b; }
SKERRY_HOST_DEVICE inline double greater(double a, double b) { return a > b ? a : b; }
SKERRY_HOST_DEVICE inline double within(double value, double bound) {
  return lesser(greater(value, -bound), bound);
}

template <class T>
SKERRY_HOST_DEVICE bool are_finite(const T* values, int64_t count) {
  bool all = true;
  for (int64_t i = 0; i < count; ++i) all &= std::isfinite(values[i]);
  return all;
}

/// A box with its trigonometry done.
struct Box {
  template <class T>
  SKERRY_HOST_DEVICE static Box of(const T* row, bool is_turned = true) {
    if (!are_finite(row, kBoxColumns)) return {};
    const double heading = is_turned ? row[6] : 0;
    Box box{true, row[0], row[1], row[2], std::cos(heading), std::sin(heading)};
    box.half_length = greater(row[3], 0) / 2;
    box.half_width = greater(row[4], 0) / 2;
    box.half_height = greater(row[5], 0) / 2;
    box.reach_x = box.half_length * std::fabs(box.cos) + box.half_width * std::fabs(box.sin);
    box.reach_y = box.half_length * std::fabs(box.sin) + box.half_width * std::fabs(box.cos);
    return box;
  }

  SKERRY_HOST_DEVICE double area() const { return 4 * half_length * half_width; }
  SKERRY_HOST_DEVICE double volume() const { return area() * (2 * half_height); }

  SKERRY_HOST_DEVICE bool holds(double px, double py, double pz) const {
    const double dx = px - x;
    const double dy = py - y;
    return is_finite && std::fabs(pz - z) <= half_height &&
           std::fabs(dx * cos + dy * sin) <= half_length &&
           std::fabs(dy * cos - dx * sin) <= half_width;
  }

  bool is_finite = false;  ///< If not, the rest is zero.
  double x = 0;
  double y = 0;
  double z = 0;
  double cos = 0;
  double sin = 0;
  double half_length = 0;
  double half_width = 0;
  double half_height = 0;
  double reach_x = 0;  ///< Half the size of the axis-aligned rectangle around it.
  double reach_y = 0;
};

/// The integral of y dx along a segment, with y held within ±`top`, and x cut off at ±`side`.
SKERRY_HOST_DEVICE inline double area_under(double x0, double y0, double x1, double y1, double side,
                                            double top) {
  const double from = within(x0, side);
  const double to = within(x1, side);
  if (from == to) return 0;
  const double slope = (y1 - y0) / (x1 - x0);
  const double first = y0 + (from - x0) * slope;
  const double last = y0 + (to - x0) * slope;
  const double held_first = within(first, top);
  const double held_last = within(last, top);
  if (held_first == held_last) return (to - from) * held_first;
  const double sum = (held_first - first) * held_first + (last - held_last) * held_last +
                     (held_last - held_first) * (held_first + held_last) / 2;
  return (to - from) * sum / (last - first);
}

/// The length that [-a, a] shares with [distance - b, distance + b]. Negative if there is a gap.
SKERRY_HOST_DEVICE inline double shared_length(double distance, double a, double b) {
  return lesser(a + b - std::fabs(distance), 2 * lesser(a, b));
}

/// The area that two boxes share from above. It may give 0 for one of at most `negligible`.
///
/// In the frame of `a`, the outline of `b` is pressed into `a`, and its area is summed edge by
/// edge. That is continuous in the boxes, so shared edges and corners are no special cases.
SKERRY_HOST_DEVICE inline double shared_area(const Box& a, const Box& b, double negligible = 0) {
  const double dx = b.x - a.x;
  const double dy = b.y - a.y;
  if (std::fabs(dx) >= a.reach_x + b.reach_x || std::fabs(dy) >= a.reach_y + b.reach_y) return 0;
  const double cos = b.cos * a.cos + b.sin * a.sin;
  const double sin = b.sin * a.cos - b.cos * a.sin;
  // What they share lies in the rectangle that their shadows on either one's axes span.
  const auto bound = [c = std::fabs(cos), s = std::fabs(sin), dx, dy](const Box& own,
                                                                      const Box& other) {
    const double along = shared_length(dx * own.cos + dy * own.sin, own.half_length,
                                       other.half_length * c + other.half_width * s);
    const double across = shared_length(dy * own.cos - dx * own.sin, own.half_width,
                                        other.half_length * s + other.half_width * c);
    return greater(along, 0) * greater(across, 0);
  };
  if (bound(a, b) <= negligible || bound(b, a) <= negligible) return 0;

  const double x = dx * a.cos + dy * a.sin;
  const double y = dy * a.cos - dx * a.sin;
  const double ahead_x = b.half_length * cos;
  const double ahead_y = b.half_length * sin;
  const double left_x = -b.half_width * sin;
  const double left_y = b.half_width * cos;
  const double xs[] = {x - ahead_x + left_x, x + ahead_x + left_x, x + ahead_x - left_x,
                       x - ahead_x - left_x};
  const double ys[] = {y - ahead_y + left_y, y + ahead_y + left_y, y + ahead_y - left_y,
                       y - ahead_y - left_y};
  double area = 0;
  for (int i = 0; i < 4; ++i)
    area += area_under(xs[i], ys[i], xs[(i + 1) % 4], ys[(i + 1) % 4], a.half_length, a.half_width);
  return lesser(greater(area, 0), lesser(a.area(), b.area()));
}

/// The area or the volume of each of two boxes' intersection and union.
struct Overlap {
  /// An IoU below `negligible` may come out as 0.
  SKERRY_HOST_DEVICE static Overlap of(const Box& a, const Box& b, bool is_3d,
                                       double negligible = 0) {
    const double sum = is_3d ? a.volume() + b.volume() : a.area() + b.area();
    const double height = is_3d ? shared_length(b.z - a.z, a.half_height, b.half_height) : 1;
    if (height <= 0) return {0, sum};
    const double shared = shared_area(a, b, negligible * sum / ((1 + negligible) * height));
    return {shared * height, sum - shared * height};
  }

  SKERRY_HOST_DEVICE double iou() const { return shared > 0 ? lesser(shared / joint, 1) : 0; }

  double shared;
  double joint;
};

}  // namespace skerry::boxes
