// One source for both platforms: a CUDA build compiles this file as CUDA.
#include "ops/linalg/pivots.h"

#include "base/check.h"
#include "base/math.h"
#include "ops/primitives.h"
#include "skerry/runtime/for_range.h"
#include "tensor/operands.h"

namespace skerry::dense {
namespace {

struct Number {
  SKERRY_HOST_DEVICE void operator()(int64_t i, int64_t* out) const { out[i] = i % period; }

  int64_t period;
};

struct FindBadPivot {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const int32_t* pivots, uint64_t* first) const {
    if (pivots[i] < 1 || pivots[i] > rows) lower_to(first, i);
  }

  int64_t rows;
};

/// Each swap depends on those before it, so a call takes a whole matrix.
struct SwapRows {
  SKERRY_HOST_DEVICE void operator()(int64_t item, const int32_t* pivots, int64_t* orders) const {
    int64_t* order = orders + item * rows;
    for (int64_t step = 0; step < steps; ++step) {
      const int64_t other = pivots[item * steps + step] - 1;
      const int64_t displaced = order[step];
      order[step] = order[other];
      order[other] = displaced;
    }
  }

  int64_t steps;
  int64_t rows;
};

}  // namespace

Tensor positions(const Context& context, const Dims& shape) {
  Tensor result = Tensor::empty(context, shape, DType::kInt64);
  for_range(context.stream(), {result.size(), "number rows"}, Number{shape.back()},
            result.view<int64_t>());
  return result;
}

Tensor checked_pivots(std::string_view op, const Context& context, const Tensor& pivots,
                      int64_t rows) {
  Tensor list = packed(context, pivots);
  const TensorOperation operation(context.stream(), op, {&list}, {});
  auto verdict = new_verdict<uint64_t>(context);
  for_range(context.stream(), {list.size(), op}, FindBadPivot{rows}, list.view<const int32_t>(),
            verdict.view());
  const uint64_t first = read_element(context, verdict.view());
  if (first != kNone) {
    const auto place = static_cast<int64_t>(first);
    fail<IndexError>(op, "pivots{} is {}, but must be from 1 to {}", unravel(place, list.shape()),
                     read_element(context, list.view<const int32_t>(), place), rows);
  }
  return list;
}

Tensor swapped_rows(const Context& context, const Tensor& pivots, int64_t rows) {
  Dims shape = pivots.shape();
  const int64_t steps = std::exchange(shape.back(), rows);
  Tensor orders = positions(context, shape);
  if (pivots.size() == 0) return orders;
  const TensorOperation operation(context.stream(), "swap rows", {&pivots}, {&orders});
  for_range(context.stream(),
            {pivots.size() / steps, "swap rows", ceil_div(Range::kDefaultGrain, steps)},
            SwapRows{steps, rows}, pivots.view<const int32_t>(), orders.view<int64_t>());
  return orders;
}

Dims unravel(int64_t flat, const Dims& shape) {
  Dims indices(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; flat /= shape[axis]) {
    indices[axis] = flat % shape[axis];
  }
  return indices;
}

}  // namespace skerry::dense
