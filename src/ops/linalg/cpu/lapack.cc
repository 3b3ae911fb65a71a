// Shares a batch among the threads, and has OpenBLAS take each matrix on one.
#include <algorithm>
#include <cstddef>
#include <optional>

#include "base/math.h"
#include "ops/linalg/batch.h"
#include "ops/linalg/cpu/own_lu.h"
#include "ops/linalg/cpu/routines.h"
#include "ops/linalg/cpu/shared_lu.h"
#include "ops/linalg/lapack.h"
#include "runtime/libraries/cpu/openblas.h"
#include "skerry/runtime/operation.h"
#include "skerry/runtime/parallel.h"

namespace skerry::dense {
namespace {

/// Up to this size, OpenBLAS takes longer to start than the plain loops take in all.
constexpr int kSmall = 16;

bool needs_openblas(int rows, int columns) {
  return std::max(rows, columns) > kSmall && detail::has_openblas();
}

/// Queues `body(item)` for each item, which costs about `work` multiply-adds.
template <class Body>
void for_each_matrix(const Context& context, int64_t count, double work, bool uses_openblas,
                     Body body) {
  const auto grain = static_cast<int64_t>(std::max(1.0, (1 << 15) / (work + 256)));
  detail::enqueue(context.stream(), [=] {
    parallel_for(count, grain, detail::kMaxOpenBlasCalls, [&](int64_t begin, int64_t end, int) {
      std::optional<detail::SerialOpenBlas> serial;
      if (uses_openblas) serial.emplace();
      for (int64_t item = begin; item < end; ++item) body(item);
    });
  });
}

}  // namespace

void run_lapack(OnCpu /*on*/, const Context& context, const Factorisation& job) {
  const bool is_large = needs_openblas(job.rows, job.columns);
  if (is_large && is_worth_sharing(job)) return factor_on_all_threads(context, job);
  Getrf* getrf = is_large ? find_routine<Getrf>(job.op, job.dtype, "getrf") : nullptr;
  const int64_t steps = std::min(job.rows, job.columns);
  const int64_t elements = int64_t{job.rows} * job.columns;
  const double work = static_cast<double>(elements) * steps;
  visit_blas_type(job.dtype, [&]<class T>() {
    for_each_matrix(context, job.count, work, is_large, [=](int64_t item) {
      T* matrix = static_cast<T*>(job.matrices) + item * elements;
      int32_t* pivots = job.pivots + item * steps;
      if (is_large)
        return getrf(&job.rows, &job.columns, matrix, &job.rows, pivots, job.info + item);
      job.info[item] = factor_in_place(matrix, job.rows, job.columns, pivots);
    });
  });
}

void run_lapack(OnCpu /*on*/, const Context& context, const Substitution& job) {
  const bool is_large = needs_openblas(job.rows, job.columns);
  Getrs* getrs = is_large ? find_routine<Getrs>(job.op, job.dtype, "getrs") : nullptr;
  // Threads that find no matrix of their own take a share of one's right-hand sides.
  const int64_t count = std::ssize(job.factors);
  const int64_t share = round_up(ceil_div(job.columns, ceil_div(get_num_threads(), count)), kSmall);
  const int64_t shares = ceil_div(job.columns, share);
  const double work = static_cast<double>(job.rows) * job.rows * job.columns / shares;
  visit_blas_type(job.dtype, [&]<class T>() {
    for_each_matrix(context, count * shares, work, is_large, [=](int64_t task) {
      const int64_t item = task / shares;
      const int64_t first_side = task % shares * share;
      const auto columns = static_cast<int>(std::min(share, job.columns - first_side));
      const int64_t first_column = job.factors[item] * job.rows;
      const T* lu = static_cast<const T*>(job.lu) + first_column * job.rows;
      const int32_t* pivots = job.pivots + first_column;
      T* sides = static_cast<T*>(job.sides) + (item * job.columns + first_side) * job.rows;
      int32_t info = 0;  // It reports only bad arguments.
      if (is_large)
        return getrs("N", &job.rows, &columns, lu, &job.rows, pivots, sides, &job.rows, &info, 1);
      for (int64_t j = 0; j < columns; ++j)
        solve_in_place(lu, job.rows, pivots, sides + j * job.rows);
    });
  });
}

}  // namespace skerry::dense
