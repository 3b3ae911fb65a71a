// One source for both platforms.
#include "ops/attention/means.h"

#include <algorithm>

#include "base/math.h"
#include "base/visit_dtype.h"
#include "ops/attention/operands.h"
#include "skerry/runtime/for_range.h"
#include "tensor/operands.h"

namespace skerry::attention {
namespace {

/// Each call takes a run of positions in one slice, which share one search for their row.
template <class Sum>
struct Divide {
  SKERRY_HOST_DEVICE void operator()(int64_t i, Sum* out) const {
    const int64_t slice = i / runs;
    const int64_t member = slices.member(slice / slices.heads, slice % slices.heads);
    const Sum* from = values.at<Sum>(slice / slices.heads, slice % slices.heads);
    const int64_t* starts = order.row_starts + member * order.rows;
    int64_t position = starts[0] + i % runs * run;
    const int64_t end = std::min(position + run, starts[order.rows]);
    int64_t row = 0;
    for (int64_t high = order.rows - 1; row < high;) {
      const int64_t middle = (row + high) / 2;
      starts[middle + 1] <= position ? row = middle + 1 : high = middle;
    }
    for (; position < end; ++row) {
      const auto length = static_cast<Sum>(starts[row + 1] - starts[row]);
      for (; position < std::min(starts[row + 1], end); ++position) {
        const int64_t entry = order.entry_at(member, position);
        out[slice * order.nnz + entry] = from[entry] / length;
      }
    }
  }

  PerEntry values;
  Slices slices;
  EntryOrder order;
  int64_t run;
  int64_t runs;
};

}  // namespace

Tensor over_row_lengths(const Context& context, const Pattern& pattern, const Slices& slices,
                        const Tensor& values) {
  Tensor out = Tensor::empty(context, values.shape(), values.dtype());
  const int64_t run = context.device() == cpu() ? 1024 : 1;
  const int64_t runs = ceil_div(pattern.nnz(), run);
  TensorOperation operation(context.stream(), "mean", {&values}, {&out});
  operation.hold(pattern.plan());
  visit_dtype<float, double>(values.dtype(), [&]<class Sum>() {
    for_range(
        context.stream(), {slices.count() * runs, "mean", Range::kDefaultGrain / run},
        Divide<Sum>{view_of_vectors(values), slices, pattern.plan()->order(context), run, runs},
        out.view<Sum>());
  });
  return out;
}

}  // namespace skerry::attention
