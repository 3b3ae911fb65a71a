// One source for both platforms. Segments are groups of `pool_rows` that need no sort.
#include "base/check.h"
#include "base/math.h"
#include "base/real.h"
#include "ops/conv/plan.h"
#include "ops/points/offsets.h"
#include "ops/primitives.h"
#include "skerry/conv/sparse_pool.h"
#include "skerry/dense/copy.h"
#include "skerry/dense/elementwise.h"
#include "skerry/points.h"
#include "skerry/runtime/for_range.h"
#include "tensor/operands.h"

namespace skerry {
namespace {

/// Each call does a run of rows: many on the CPU, and one on a GPU.
struct FindSegments {
  SKERRY_HOST_DEVICE void operator()(int64_t number, const int64_t* offsets,
                                     int32_t* groups) const {
    int64_t next = 0;  // The first offset past the row.
    for (int64_t span = segments + 2; span > 1; span -= span / 2)
      next += offsets[next + span / 2 - 1] <= number * run ? span / 2 : 0;
    for (int64_t row = number * run; row < rows && row < (number + 1) * run; ++row) {
      while (next <= segments && offsets[next] <= row) ++next;
      groups[row] = static_cast<int32_t>(next <= segments ? next - 1 : -1);
    }
  }

  int64_t rows;
  int64_t segments;
  int64_t run;
};

/// A minimum is the negative of the maximum of the negatives.
struct Segments {
  Segments(std::string_view op, const Context& context, const Tensor& values, const Tensor& offsets,
           SegmentReduction reduce)
      : is_min(reduce == SegmentReduction::kMin),
        pooling(is_min ? Pooling::kMax : static_cast<Pooling>(reduce)),
        shape(values.shape()) {
    Arguments(op, context).check("values", values, std::max(values.ndim(), 1));
    check_real(op, "values", values.dtype());
    const int64_t rows = shape[0];
    if (rows > kMaxRows || offsets.size() > kMaxRows)
      fail(op, "values and offsets have at most {} rows, got {} and {}", kMaxRows, rows,
           offsets.size());
    const Dims starts = points::read_offsets(op, "offsets", context, offsets, rows);
    shape[0] = std::ssize(starts) - 1;
    width = checked_product(std::span(shape).subspan(1)).value_or(0);
    matrix = reshape(context, is_min ? negative(context, values) : values, {rows, width});
    groups = Tensor::empty(context, {rows}, DType::kInt32);
    const int64_t run = context.device() == cpu() ? kIndexGrain : 1;
    const Tensor uploaded = Tensor::from_values(context, starts, {std::ssize(starts)});
    for_range(context.stream(), {ceil_div(rows, run), op, 4}, FindSegments{rows, shape[0], run},
              uploaded.view<const int64_t>(), groups.view<int32_t>());
  }

  bool is_min;
  Pooling pooling;
  Dims shape;  // The result's.
  int64_t width = 0;
  Tensor matrix;
  Tensor groups;
};

}  // namespace

Tensor segment_reduce(const Context& caller, const Tensor& values, const Tensor& offsets,
                      SegmentReduction reduce) {
  const Context context = conv::building_context(caller);
  const Segments all("segment_reduce", context, values, offsets, reduce);
  const Tensor out = pool_rows(context, all.matrix, all.groups, all.shape[0], all.pooling);
  if (all.is_min) subtract(context, 0, out, out);  // So that an empty segment's 0 gets no sign.
  return out.reshape(all.shape);
}

Tensor segment_reduce_backward(const Context& caller, const Tensor& grad_output,
                               const Tensor& values, const Tensor& offsets,
                               SegmentReduction reduce) {
  constexpr std::string_view kOp = "segment_reduce_backward";
  const Context context = conv::building_context(caller);
  const Segments all(kOp, context, values, offsets, reduce);
  Arguments(kOp, context).check("grad_output", grad_output, all.shape, values.dtype());
  const Tensor grad = reshape(context, grad_output, {all.shape[0], all.width});
  return pool_rows_backward(context, grad, all.matrix, all.groups, all.pooling)
      .reshape(values.shape());
}

}  // namespace skerry
