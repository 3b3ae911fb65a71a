// The matrix is cut into panels of columns. A step applies one factored panel to those on its
// right. Whoever takes the nearest also factors it, while the other threads go on with the rest.
#include "ops/linalg/cpu/shared_lu.h"

#include <algorithm>
#include <atomic>

#include "base/math.h"
#include "ops/linalg/batch.h"
#include "ops/linalg/cpu/routines.h"
#include "skerry/runtime/operation.h"
#include "skerry/runtime/parallel.h"

namespace skerry::dense {
namespace {

constexpr int kLeastShared = 192;

struct Routines {
  explicit Routines(const Factorisation& job)
      : getrf(find_routine<Getrf>(job.op, job.dtype, "getrf")),
        laswp(find_routine<Laswp>(job.op, job.dtype, "laswp")),
        trsm(find_routine<Trsm>(job.op, job.dtype, "trsm")),
        gemm(find_routine<Gemm>(job.op, job.dtype, "gemm")) {}

  Getrf* getrf;
  Laswp* laswp;
  Trsm* trsm;
  Gemm* gemm;
};

/// Calls `body(panel)` for the panels from `first` up to `last`, which start in that order.
void for_panels(int first, int last, FunctionRef<void(int)> body) {
  std::atomic<int> next = first;
  parallel_for(last - first, 1, detail::kMaxOpenBlasCalls, [&](int64_t, int64_t, int) {
    const detail::SerialOpenBlas serial;
    body(next++);
  });
}

template <class T>
class Panels {
 public:
  Panels(const Routines& routines, const Factorisation& job, int64_t item)
      : routines_(routines),
        rows_(job.rows),
        columns_(job.columns),
        steps_(std::min(rows_, columns_)),
        // Wide panels make faster products, and narrow ones less work that only one thread can do.
        width_(16 * std::clamp(steps_ / 160, 3, 16)),
        matrix_(static_cast<T*>(job.matrices) + item * rows_ * columns_),
        pivots_(job.pivots + item * steps_) {}

  /// Returns the number of the first pivot that is zero, or else 0.
  int32_t factor() {
    const auto with_pivots = static_cast<int>(ceil_div(steps_, width_));
    for_panels(0, 1, [&](int panel) { factor_panel(panel); });
    for (int done = 0; done < with_pivots; ++done) {
      for_panels(done + 1, static_cast<int>(ceil_div(columns_, width_)), [&](int panel) {
        update(done, panel);
        if (panel == done + 1 && panel < with_pivots) factor_panel(panel);
      });
    }
    for_panels(0, with_pivots - 1, [&](int panel) { swap_rows(panel, start(panel + 1), steps_); });
    return info_;
  }

 private:
  int start(int panel) const { return panel * width_; }
  int columns_of(int panel) const { return std::min(width_, columns_ - start(panel)); }
  int pivots_of(int panel) const { return std::min(width_, steps_ - start(panel)); }
  T* at(int row, int panel) const { return matrix_ + int64_t{start(panel)} * rows_ + row; }

  void factor_panel(int panel) {
    const int top = start(panel);
    const int rows = rows_ - top;
    const int columns = columns_of(panel);
    int32_t zero = 0;
    routines_.getrf(&rows, &columns, at(top, panel), &rows_, pivots_ + top, &zero);
    for (int i = 0; i < pivots_of(panel); ++i) pivots_[top + i] += top;
    if (info_ == 0 && zero != 0) info_ = top + zero;
  }

  /// Makes the swaps of the steps from `first` up to `last`.
  void swap_rows(int panel, int first, int last) const {
    const int columns = columns_of(panel);
    const int from_one = first + 1;
    const int forward = 1;
    routines_.laswp(&columns, at(0, panel), &rows_, &from_one, &last, pivots_, &forward);
  }

  void update(int factored, int panel) const {
    const int top = start(factored);
    const int depth = pivots_of(factored);
    const int below = rows_ - top - depth;
    const int columns = columns_of(panel);
    const T one(1);
    const T minus_one(-1);
    swap_rows(panel, top, top + depth);
    routines_.trsm("L", "L", "N", "U", &depth, &columns, &one, at(top, factored), &rows_,
                   at(top, panel), &rows_, 1, 1, 1, 1);
    routines_.gemm("N", "N", &below, &columns, &depth, &minus_one, at(top + depth, factored),
                   &rows_, at(top, panel), &rows_, &one, at(top + depth, panel), &rows_, 1, 1);
  }

  const Routines& routines_;
  int rows_;
  int columns_;
  int steps_;
  int width_;
  T* matrix_;
  int32_t* pivots_;
  int32_t info_ = 0;
};

}  // namespace

bool is_worth_sharing(const Factorisation& job) {
  return std::min(job.rows, job.columns) >= kLeastShared && 2 * job.count <= get_num_threads();
}

void factor_on_all_threads(const Context& context, const Factorisation& job) {
  visit_blas_type(job.dtype, [&]<class T>() {
    detail::enqueue(context.stream(), [job, routines = Routines(job)] {
      for (int64_t item = 0; item < job.count; ++item)
        job.info[item] = Panels<T>(routines, job, item).factor();
    });
  });
}

}  // namespace skerry::dense
