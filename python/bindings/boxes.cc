#include "skerry/boxes.h"

#include <nanobind/stl/string_view.h>

#include <algorithm>

#include "base/check.h"
#include "bindings/call.h"
#include "ops/boxes/suppress.h"

namespace skerry::python {
namespace {

using namespace nb::literals;

auto comparing_boxes(std::string_view name, decltype(&box_iou) op) {
  return [=](const ArrayLike& a, const ArrayLike& b, std::string_view mode, bool paired) {
    Call call(name);
    const Tensor first = call.array("a", a);
    const Tensor second = call.array("b", b);
    if (mode != "bev" && mode != "3d") fail(name, "mode must be 'bev' or '3d', got '{}'", mode);
    return call.run([&](const Context& context) {
      return op(context, first, second, mode == "3d" ? BoxMode::k3d : BoxMode::kBev, paired);
    });
  };
}

auto finding_points(std::string_view name, decltype(&points_in_boxes) op) {
  return [=](const ArrayLike& points, const ArrayLike& boxes) {
    Call call(name);
    const Tensor cloud = call.array("points", points);
    const Tensor rows = call.array("boxes", boxes);
    return call.run([&](const Context& context) { return op(context, cloud, rows); });
  };
}

Tensor call_nms(const ArrayLike& boxes, const ArrayLike& scores, double threshold,
                std::string_view mode, std::optional<int64_t> limit) {
  Call call("nms");
  const Tensor rows = call.array("boxes", boxes);
  const Tensor ranks = call.array("scores", scores);
  const auto& modes = boxes::kNmsModes;
  const auto* found = std::ranges::find(modes, mode);
  if (found == modes.end())
    fail("nms", "mode must be one of {}, got '{}'", fmt::join(modes, ", "), mode);
  const NmsOptions options{static_cast<NmsMode>(found - modes.begin()), limit};
  return call.run(
      [&](const Context& context) { return nms(context, rows, ranks, threshold, options); });
}

}  // namespace

void bind_boxes(nb::module_& module) {
  module.def("box_iou", comparing_boxes("box_iou", box_iou), "a"_a, "b"_a, "mode"_a = "bev",
             nb::kw_only(), "paired"_a = false,
             R"(Intersection over union of rotated boxes: [len(a), len(b)], or [len(a)] if `paired`.

A box is x, y, z of its centre, length, width, height, and heading from +x towards +y in radians.
`mode` is 'bev', for the view from above, or '3d'.)");
  module.def("box_overlap", comparing_boxes("box_overlap", box_overlap), "a"_a, "b"_a,
             "mode"_a = "bev", nb::kw_only(), "paired"_a = false,
             "The area or volume that boxes share. The arguments are those of `box_iou`.");
  module.def("nms", call_nms, "boxes"_a, "scores"_a, "threshold"_a, nb::kw_only(), "mode"_a = "bev",
             "limit"_a = nb::none(),
             R"(The int64 rows that non-maximum suppression keeps, best first, and at most `limit`.

A box goes if its IoU with a kept one is above `threshold`. `mode` is 'bev', '3d', 'axis_aligned',
which ignores headings, or 'circle', where a box goes if its centre is within `threshold` of a kept
one's. Among equal scores the lower row comes first. NaN boxes and scores are dropped.)");
  module.def("points_in_boxes", finding_points("points_in_boxes", points_in_boxes), "points"_a,
             "boxes"_a, "The first box that holds each point, or -1. A box holds its faces.");
  module.def("points_in_each_box", finding_points("points_in_each_box", points_in_each_box),
             "points"_a, "boxes"_a, "bool [points, boxes]: whether each box holds each point.");
}

}  // namespace skerry::python
