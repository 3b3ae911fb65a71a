// The softmax of each row's entries on the CPU, and its gradient.
#include <algorithm>
#include <vector>

#include "base/visit_dtype.h"
#include "ops/attention/cpu/primitives.h"
#include "ops/attention/kernels.h"
#include "skerry/runtime/operation.h"
#include "skerry/runtime/parallel.h"

namespace skerry::attention {
namespace {

struct Row {
  int64_t entry(int64_t i) const { return order.entry_at(member, first + i); }

  const EntryOrder& order;
  int64_t member;
  int64_t first;
  int64_t count;
};

template <class Sum>
void forward_row(const Primitives<Sum>& primitives, const Row& row, const Sum* values, Sum* out,
                 std::vector<Sum>& gathered) {
  if (row.order.entries == nullptr) {
    return primitives.softmax(values + row.entry(0), row.count, out + row.entry(0));
  }
  if (std::ssize(gathered) < row.count) gathered.resize(row.count);
  for (int64_t i = 0; i < row.count; ++i) gathered[i] = values[row.entry(i)];
  primitives.softmax(gathered.data(), row.count, gathered.data());
  for (int64_t i = 0; i < row.count; ++i) out[row.entry(i)] = gathered[i];
}

template <class Sum>
void backward_row(const Row& row, const Sum* weights, const Sum* grad, Sum* out) {
  double mean = 0;
  for (int64_t i = 0; i < row.count; ++i) {
    const int64_t e = row.entry(i);
    if (weights[e] != 0) mean += double{weights[e]} * grad[e];
  }
  for (int64_t i = 0; i < row.count; ++i) {
    const int64_t e = row.entry(i);
    out[e] = weights[e] != 0 ? static_cast<Sum>(weights[e] * (grad[e] - mean)) : 0;
  }
}

template <class Sum>
void run_rows(const Primitives<Sum>& primitives, const EntryOrder& order, const Softmax& job,
              int64_t begin, int64_t end) {
  std::vector<Sum> gathered;
  while (begin < end) {
    const int64_t slice = begin / order.rows;
    const int64_t batch = slice / job.slices.heads;
    const int64_t head = slice % job.slices.heads;
    const int64_t member = job.slices.member(batch, head);
    const Sum* values = job.values.at<Sum>(batch, head);
    Sum* out = job.out.at<Sum>(batch, head);
    for (const int64_t stop = std::min(end, (slice + 1) * order.rows); begin < stop; ++begin) {
      const int64_t* starts = &order.row_starts[begin + (member - slice) * order.rows];
      const Row row{order, member, starts[0], starts[1] - starts[0]};
      if (row.count == 0) continue;
      if (job.grad) {
        backward_row(row, values, job.grad.at<Sum>(batch, head), out);
      } else {
        forward_row(primitives, row, values, out, gathered);
      }
    }
  }
}

}  // namespace

void softmax_rows(OnCpu /*on*/, const Context& context, const Plan& plan, const Softmax& softmax) {
  constexpr int64_t kEntriesPerTask = 16384;
  const EntryOrder order = plan.order(context);
  const int64_t grain = kEntriesPerTask / (order.nnz / order.rows + 8) + 1;
  visit_dtype<float, double>(softmax.dtype, [&]<class Sum>() {
    detail::enqueue(context.stream(), [=, primitives = primitives_for<Sum>(softmax.dtype)] {
      parallel_for(softmax.slices.count() * order.rows, grain, [&](int64_t begin, int64_t end) {
        run_rows(primitives, order, softmax, begin, end);
      });
    });
  });
}

}  // namespace skerry::attention
