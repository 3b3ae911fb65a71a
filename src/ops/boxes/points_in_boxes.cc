// `points_in_boxes` and `points_in_each_box`.
#include "base/math.h"
#include "base/real.h"
#include "ops/boxes/read_boxes.h"
#include "ops/boxes/strips.h"
#include "ops/primitives.h"
#include "skerry/boxes.h"
#include "skerry/dense/copy.h"
#include "skerry/runtime/for_range.h"
#include "tensor/operands.h"

namespace skerry {
namespace {

using boxes::Box;
using boxes::kStrips;
using boxes::Strips;

struct FitStrips {
  SKERRY_HOST_DEVICE void operator()(int64_t /*only*/, const Box* all, Strips* strips) const {
    *strips = Strips::fitting(count, [all](int64_t i) -> const Box& { return all[i]; });
  }

  int64_t count;
};

/// `bits` is [2 axes, strips, words]. A thread has one word of every strip, so it needs no atomics.
struct MarkStrips {
  SKERRY_HOST_DEVICE void operator()(int64_t word, const Box* all, const Strips* strips,
                                     uint64_t* bits) const {
    for (int64_t i = word * 64; i < count && i < word * 64 + 64; ++i) {
      if (!all[i].is_finite) continue;
      const uint64_t bit = uint64_t{1} << (i % 64);
      const boxes::StripRun xs = strips->around(all[i].x, all[i].reach_x);
      const boxes::StripRun ys = strips->around(all[i].y, all[i].reach_y);
      for (int64_t j = 0; j < xs.count; ++j) bits[xs[j] * words + word] |= bit;
      for (int64_t j = 0; j < ys.count; ++j) bits[(kStrips + ys[j]) * words + word] |= bit;
    }
  }

  int64_t count;
  int64_t words;
};

/// Writes `first` or else `each`, which starts as false.
template <class T>
struct FindHolders {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const Box* all, const Strips* strips,
                                     const uint64_t* bits) const {
    const double x = points[i * stride];
    const double y = points[i * stride + 1];
    const double z = points[i * stride + 2];
    const uint64_t* xs = bits + strips->number_at(x) % kStrips * words;
    const uint64_t* ys = bits + (kStrips + strips->number_at(y) % kStrips) * words;
    for (int64_t word = 0; word < words; ++word) {
      for (uint64_t near = xs[word] & ys[word]; near != 0; near &= near - 1) {
        const int64_t box = word * 64 + boxes::lowest_bit(near);
        if (!all[box].holds(x, y, z)) continue;
        if (first != nullptr) {
          first[i] = box;
          return;
        }
        each[i * count + box] = true;
      }
    }
    if (first != nullptr) first[i] = -1;
  }

  const T* points;
  int64_t stride;
  int64_t count;
  int64_t words;
  int64_t* first;
  bool* each;
};

Tensor find_holders(std::string_view op, const Context& context, const Tensor& points,
                    const Tensor& rows, bool wants_each) {
  boxes::check_columns(op, "points", context, points, 3);
  boxes::check_columns(op, "boxes", context, rows, boxes::kBoxColumns);
  const int64_t count = rows.shape()[0];
  Tensor out = wants_each ? Tensor::zeros(context, {points.shape()[0], count}, DType::kBool)
                          : Tensor::empty(context, {points.shape()[0]}, DType::kInt64);
  if (out.size() == 0) return out;
  const Buffer<Box> all = boxes::read_boxes(context, rows);
  const int64_t words = ceil_div(count, 64);
  auto strips = Buffer<Strips>::scalar(context);
  auto bits = Buffer<uint64_t>::zeros(context, 2 * kStrips * words);
  for_range(context.stream(), {1, op}, FitStrips{count}, all.view(), strips.view());
  for_range(context.stream(), {words, op, 64}, MarkStrips{count, words}, all.view(),
            strips.const_view(), bits.view());

  const Tensor xyz = points.slice(1, {0, 3});
  const Tensor real = xyz.dtype() == sum_dtype(xyz.dtype()) ? with_dense_rows(context, xyz)
                                                            : astype(context, xyz, DType::kFloat64);
  const TensorOperation operation(context.stream(), op, {&real}, {&out});
  visit_dtype<float, double>(real.dtype(), [&]<class T>() {
    const FindHolders<T> body{real.data<T>(),
                              real.strides()[0],
                              count,
                              words,
                              wants_each ? nullptr : out.mutable_data<int64_t>(),
                              wants_each ? out.mutable_data<bool>() : nullptr};
    for_range(context.stream(), {points.shape()[0], op, kIndexGrain}, body, all.view(),
              strips.const_view(), bits.const_view());
  });
  return out;
}

}  // namespace

Tensor points_in_boxes(const Context& context, const Tensor& points, const Tensor& boxes) {
  return find_holders("points_in_boxes", context, points, boxes, /*wants_each=*/false);
}

Tensor points_in_each_box(const Context& context, const Tensor& points, const Tensor& boxes) {
  return find_holders("points_in_each_box", context, points, boxes, /*wants_each=*/true);
}

}  // namespace skerry
