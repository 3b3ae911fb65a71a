// `box_iou` and `box_overlap`.
#include "base/real.h"
#include "ops/boxes/read_boxes.h"
#include "ops/primitives.h"
#include "skerry/boxes.h"
#include "skerry/runtime/for_range.h"

namespace skerry {
namespace {

struct CompareBoxes {
  template <class T>
  SKERRY_HOST_DEVICE void operator()(int64_t i, const boxes::Box* all_a, const boxes::Box* all_b,
                                     T* out) const {
    const boxes::Box& a = all_a[is_paired ? i : i / columns];
    const boxes::Box& b = all_b[is_paired ? i : i % columns];
    if (!a.is_finite || !b.is_finite) {
      out[i] = NAN;
      return;
    }
    const auto overlap = boxes::Overlap::of(a, b, is_3d);
    out[i] = static_cast<T>(is_ratio ? overlap.iou() : overlap.shared);
  }

  int64_t columns;
  bool is_paired;
  bool is_3d;
  bool is_ratio;
};

Tensor compare_boxes(std::string_view op, const Context& context, const Tensor& a, const Tensor& b,
                     BoxMode mode, bool paired, bool is_ratio) {
  boxes::check_columns(op, "a", context, a, boxes::kBoxColumns);
  boxes::check_columns(op, "b", context, b, boxes::kBoxColumns);
  const int64_t rows = a.shape()[0];
  const int64_t columns = b.shape()[0];
  if (paired && rows != columns)
    fail(op, "a and b must have as many rows to be paired, got {} and {}", rows, columns);
  Tensor out =
      Tensor::empty(context, paired ? Dims{rows} : Dims{rows, columns}, sum_dtype(a.dtype()));
  const Buffer<boxes::Box> first = boxes::read_boxes(context, a);
  const Buffer<boxes::Box> second = boxes::read_boxes(context, b);
  visit_dtype<float, double>(out.dtype(), [&]<class T>() {
    for_range(context.stream(), {out.size(), op, kIndexGrain},
              CompareBoxes{columns, paired, mode == BoxMode::k3d, is_ratio}, first.view(),
              second.view(), out.view<T>());
  });
  return out;
}

}  // namespace

Tensor box_iou(const Context& context, const Tensor& a, const Tensor& b, BoxMode mode,
               bool paired) {
  return compare_boxes("box_iou", context, a, b, mode, paired, /*is_ratio=*/true);
}

Tensor box_overlap(const Context& context, const Tensor& a, const Tensor& b, BoxMode mode,
                   bool paired) {
  return compare_boxes("box_overlap", context, a, b, mode, paired, /*is_ratio=*/false);
}

}  // namespace skerry
