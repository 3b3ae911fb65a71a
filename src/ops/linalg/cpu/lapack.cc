// Shares LUs and solves among the threads. How a matrix is cut depends on its shape alone, so the
// bits do not depend on the number of threads.
#include "ops/linalg/lapack.h"

#include <algorithm>
#include <atomic>
#include <cstddef>

#include "base/math.h"
#include "ops/linalg/batch.h"
#include "ops/linalg/cpu/blocked_lu.h"
#include "skerry/runtime/buffer.h"
#include "skerry/runtime/operation.h"
#include "skerry/runtime/parallel.h"

namespace skerry::dense {
namespace {

/// Up to this size, plain loops take the whole matrix.
constexpr int kSmall = 16;

/// From this size on a matrix is cut into panels, which threads can share.
constexpr int kLeastShared = 192;

/// Fewer right-hand sides do not pay for packing the factors.
constexpr int kLeastSides = 3;

/// The threads' scratch for products.
struct Rooms {
  std::byte* of(int worker) const {
    return first == nullptr ? nullptr : first + worker * kProductRoomBytes;
  }

  std::byte* first;
  int workers;
};

/// Queues `body(rooms)`.
template <class Body>
void with_rooms(const Context& context, bool has_products, const Body& body) {
  const int workers = get_num_threads();
  Buffer<std::byte> scratch(context, has_products ? workers * kProductRoomBytes : 0);
  detail::enqueue(context.stream(), [=, first = scratch.data()] { body(Rooms{first, workers}); });
}

/// Calls `body(task, room)` for each task, which costs about `work` multiply-adds.
template <class Body>
void share(const Rooms& rooms, int64_t tasks, double work, Body body) {
  const auto grain = static_cast<int64_t>(std::max(1.0, (1 << 15) / (work + 256)));
  parallel_for(tasks, grain, rooms.workers, [&](int64_t begin, int64_t end, int worker) {
    for (int64_t task = begin; task < end; ++task) body(task, rooms.of(worker));
  });
}

/// A step applies one factored panel of columns to those on its right. Whoever takes the nearest
/// also factors it, while the other threads go on with the rest.
template <class T>
class Panels {
 public:
  Panels(const Rooms& rooms, Columns<T> matrix, int64_t rows, int64_t columns, int32_t* pivots)
      : rooms_(rooms),
        matrix_(matrix),
        rows_(rows),
        columns_(columns),
        steps_(std::min(rows, columns)),
        // Wide panels make faster products, and narrow ones less work that only one thread can do.
        width_(48 * std::clamp<int64_t>(steps_ / 400, 1, 5)),
        pivots_(pivots) {}

  /// Returns the number of the first pivot that is zero, or else 0.
  int32_t factor() {
    const int64_t with_pivots = ceil_div(steps_, width_);
    factor_panel(BlockedLu<T>(rooms_.first), 0);
    for (int64_t done = 0; done < with_pivots; ++done) {
      for_panels(done + 1, ceil_div(columns_, width_), [&](const BlockedLu<T>& lu, int64_t panel) {
        lu.update(at(done), rows_, pivots_of(done), pivots_, done * width_, at(panel),
                  columns_of(panel));
        if (panel == done + 1 && panel < with_pivots) factor_panel(lu, panel);
      });
    }
    for_panels(0, with_pivots - 1, [&](const BlockedLu<T>& /*lu*/, int64_t panel) {
      swap_rows(at(panel), width_, pivots_, (panel + 1) * width_, steps_);
    });
    return info_;
  }

 private:
  int64_t columns_of(int64_t panel) const { return std::min(width_, columns_ - panel * width_); }
  int64_t pivots_of(int64_t panel) const { return std::min(width_, steps_ - panel * width_); }
  Columns<T> at(int64_t panel) const { return matrix_.from(0, panel * width_); }

  /// The panels start in their order.
  template <class Body>
  void for_panels(int64_t first, int64_t last, Body body) const {
    std::atomic<int64_t> next = first;
    parallel_for(last - first, 1, rooms_.workers, [&](int64_t, int64_t, int worker) {
      body(BlockedLu<T>(rooms_.of(worker)), next++);
    });
  }

  void factor_panel(const BlockedLu<T>& lu, int64_t panel) {
    const auto top = static_cast<int32_t>(panel * width_);
    const int32_t zero =
        lu.factor(at(panel).from(top, 0), rows_ - top, columns_of(panel), pivots_ + top);
    for (int64_t i = 0; i < pivots_of(panel); ++i) pivots_[top + i] += top;
    if (info_ == 0 && zero != 0) info_ = top + zero;
  }

  const Rooms rooms_;
  const Columns<T> matrix_;
  const int64_t rows_;
  const int64_t columns_;
  const int64_t steps_;
  const int64_t width_;
  int32_t* const pivots_;
  int32_t info_ = 0;
};

template <class T>
void factor_all(const Factorisation& job, const Rooms& rooms) {
  const int64_t steps = std::min(job.rows, job.columns);
  const int64_t elements = int64_t{job.rows} * job.columns;
  const auto factor = [&](int64_t item, const Rooms& own) {
    const Columns<T> a{static_cast<T*>(job.matrices) + item * elements, job.rows};
    int32_t* const pivots = job.pivots + item * steps;
    if (own.first == nullptr) return factor_in_place(a.data, job.rows, job.columns, pivots);
    if (steps < kLeastShared)
      return BlockedLu<T>(own.first).factor(a, job.rows, job.columns, pivots);
    return Panels<T>(own, a, job.rows, job.columns, pivots).factor();
  };
  if (steps >= kLeastShared && 2 * job.count <= rooms.workers) {
    for (int64_t item = 0; item < job.count; ++item) job.info[item] = factor(item, rooms);
    return;
  }
  share(rooms, job.count, static_cast<double>(elements) * static_cast<double>(steps),
        [&](int64_t item, std::byte* room) { job.info[item] = factor(item, {room, 1}); });
}

/// Threads that find no matrix of their own take a part of one's right-hand sides.
template <class T>
void solve_all(const Substitution& job, const Rooms& rooms) {
  const int64_t count = std::ssize(job.factors);
  const int64_t part = round_up(ceil_div(job.columns, ceil_div(rooms.workers, count)), kSmall);
  const int64_t parts = ceil_div(job.columns, part);
  const double work = 1.0 * job.rows * job.rows * job.columns / static_cast<double>(parts);
  const auto solve_one = in_vectors<solve_in_place<T>, T>();
  share(rooms, count * parts, work, [&](int64_t task, std::byte* room) {
    const int64_t item = task / parts;
    const int64_t first = task % parts * part;
    const int64_t columns = std::min(part, job.columns - first);
    const int64_t factors = job.factors[item] * job.rows;
    const Columns<const T> lu{static_cast<const T*>(job.lu) + factors * job.rows, job.rows};
    const Columns<T> x{static_cast<T*>(job.sides) + (item * job.columns + first) * job.rows,
                       job.rows};
    for (int64_t j = 0; j < columns && room == nullptr; ++j)
      solve_one(lu.data, job.rows, job.pivots + factors, x.from(0, j).data);
    if (room == nullptr) return;
    swap_rows(x, columns, job.pivots + factors, 0, job.rows);
    BlockedLu<T>(room).template solve<true>(lu, job.rows, x, columns);
    BlockedLu<T>(room).template solve<false>(lu, job.rows, x, columns);
  });
}

}  // namespace

void run_lapack(OnCpu /*on*/, const Context& context, const Factorisation& job) {
  visit_blas_type(job.dtype, [&]<class T>() {
    with_rooms(context, std::max(job.rows, job.columns) > kSmall,
               [job](const Rooms& rooms) { factor_all<T>(job, rooms); });
  });
}

void run_lapack(OnCpu /*on*/, const Context& context, const Substitution& job) {
  visit_blas_type(job.dtype, [&]<class T>() {
    with_rooms(context, std::max(job.rows, job.columns) > kSmall && job.columns >= kLeastSides,
               [job](const Rooms& rooms) { solve_all<T>(job, rooms); });
  });
}

}  // namespace skerry::dense
