// What the steps of all optimisers share: checks, the merged gradient, scratch and the launch.
#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "ops/optim/jobs.h"
#include "skerry/rows/optimizers.h"

namespace skerry::optim {

/// Whether it may be a beta, or a power of one. NaN may not.
inline bool is_decay(double value) { return value >= 0 && value < 1; }

/// Which elements a step visits, and in what items.
enum class Walk {
  kAll,   ///< Every element, in any items.
  kLazy,  ///< The same for a dense gradient, and else the listed rows.
  kRows,  ///< Every row of a dense gradient, and else the listed rows.
};

/// Construct it, add the state, then add the jobs. Nothing is written before `finish().apply()`.
class Step {
 public:
  Step(std::string_view op, const Context& context, const Tensor& p, const Gradient& g, Walk walk,
       const MixedPrecision& mixed);

  DType sums() const { return sums_; }

  /// Whether the items are the listed rows of a row-sparse gradient.
  bool is_lazy() const { return operands_.rows != nullptr; }

  /// State with the parameter's shape.
  gather::Matrix add_moment(std::string_view name, const Tensor& moment);

  /// State with an element for each row.
  gather::Matrix add_row_sums(std::string_view name, const Tensor& sums);

  /// Counts steps for the bias corrections, in one way or the other.
  void add_powers(const Tensor& b1pow, const Tensor& b2pow, double b1, double b2);
  void add_counter(const Tensor& step, double b1, double b2);

  Operands operands(gather::Matrix m, gather::Matrix v) const;
  SquaresList new_squares(int64_t count);

  /// One item for each of the operands', unless `items` is given.
  void add_job(const Job& job);
  void add_job(const Job& job, int64_t items, int64_t width);

  PendingStep finish() &&;

 private:
  /// A tensor that the step changes. Kernels work on `working`, a copy if the layout is odd.
  struct Written {
    std::string_view name;
    Tensor tensor;
    Tensor working;
  };

  Tensor add_written(std::string_view name, const Tensor& tensor);
  gather::Matrix matrix_of(const Tensor& tensor) const;
  void add_flags(const MixedPrecision& mixed);
  void check_scalar(std::string_view name, const Tensor& scalar) const;
  void apply() const;

  std::string_view op_;
  Context context_;
  Dims shape_;
  DType sums_;
  bool walks_rows_ = false;
  Operands operands_{};
  BeginStep begin_;
  Tensor gradient_;
  std::vector<Tensor> read_;  ///< The gradient, its rows and the two flags, at most.
  std::vector<Tensor> scratch_;
  std::vector<Written> written_;  ///< Six at most, which LAMB has.
  std::vector<std::pair<gather::Work, Job>> jobs_;
};

}  // namespace skerry::optim
