// Upright 3D boxes: their overlaps, non-maximum suppression, and the points in them.
//
// A box is a row: x, y and z of its centre, its length, width and height, and its heading from +x
// towards +y in radians. Further columns are ignored, and a negative size counts as zero. Boxes may
// have any real dtype, int32 or int64. The geometry is worked out in float64.
#pragma once

#include <cstdint>
#include <optional>

#include "skerry/base/api.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry {

/// What of two boxes is compared: their rectangles as seen from above, or their volumes.
enum class BoxMode : uint8_t { kBev, k3d };

/// Intersection over union: [len(a), len(b)], or [len(a)] if each row is `paired` with its twin.
/// It is float64 if `a` is, and otherwise float32. It is 0 for a flat box, and NaN for one that is
/// not finite.
SKERRY_API Tensor box_iou(const Context& context, const Tensor& a, const Tensor& b,
                          BoxMode mode = BoxMode::kBev, bool paired = false);

/// The area or volume of the intersection, likewise.
SKERRY_API Tensor box_overlap(const Context& context, const Tensor& a, const Tensor& b,
                              BoxMode mode = BoxMode::kBev, bool paired = false);

/// When a kept box removes a worse one.
enum class NmsMode : uint8_t {
  kBev,          ///< Their IoU from above is over the threshold.
  k3d,           ///< That of their volumes is.
  kAxisAligned,  ///< As `kBev`, with all headings taken as zero.
  kCircle,       ///< From above, their centres are at most the threshold apart.
};

struct NmsOptions {
  NmsMode mode = NmsMode::kBev;
  std::optional<int64_t> limit = {};  ///< The most boxes to keep.
};

/// The int64 rows that greedy suppression keeps, best first, and the lower row among equal scores.
/// A box that is not finite, or whose score is NaN, is dropped. Waits for the stream once.
SKERRY_API Tensor nms(const Context& context, const Tensor& boxes, const Tensor& scores,
                      double threshold, const NmsOptions& options = {});

/// int64: for each row of `points`, which starts with x, y and z, the first box that holds it, or
/// -1. A box holds its faces.
SKERRY_API Tensor points_in_boxes(const Context& context, const Tensor& points,
                                  const Tensor& boxes);

/// bool [points, boxes]: whether each box holds each point.
SKERRY_API Tensor points_in_each_box(const Context& context, const Tensor& points,
                                     const Tensor& boxes);

}  // namespace skerry
