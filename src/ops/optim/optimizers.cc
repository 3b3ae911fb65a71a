#include "skerry/rows/optimizers.h"

#include <limits>
#include <utility>

#include "base/check.h"
#include "base/math.h"
#include "ops/optim/step.h"

namespace skerry {
namespace {

using optim::Step;
using optim::Walk;

/// Each must also be valid once it is rounded to the dtype of the arithmetic.
class Hyperparameters {
 public:
  Hyperparameters(std::string_view op, const Tensor& p)
      : op_(op), is_wide_(p.dtype() == DType::kFloat64) {}

  void check_rate(std::string_view name, double value) const {
    if (value < 0 || !is_finite(value)) {
      fail(op_, "{} must be finite and not negative, got {}", name, value);
    }
  }

  void check_beta(std::string_view name, double value) const {
    if (!optim::is_decay(value)) fail(op_, "{} must be in [0, 1), got {}", name, value);
  }

  /// At 0, an element whose gradient has always been 0 would become NaN.
  void check_eps(double eps) const {
    const double least =
        is_wide_ ? std::numeric_limits<double>::min() : std::numeric_limits<float>::min();
    if (eps < least || !is_finite(eps)) {
      fail(op_, "eps must be finite and positive (at least {:.2g}), got {}", least, eps);
    }
  }

  template <class Options>
  void check_adam(const Options& options) const {
    check_rate("lr", options.lr);
    check_rate("wd", options.wd);
    check_beta("b1", options.b1);
    check_beta("b2", options.b2);
    check_eps(options.eps);
  }

 private:
  bool is_finite(double value) const {
    return value <=
           (is_wide_ ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max());
  }

  std::string_view op_;
  bool is_wide_;
};

void add_two_passes(Step& step, const optim::Adam& adam) {
  constexpr int64_t kRun = optim::AddSquares::kRun;
  int64_t count = adam.operands.items;
  optim::SquaresList squares = step.new_squares(count);
  step.add_job(optim::LambMoments{adam, squares});
  while (count > 1) {
    const int64_t runs = ceil_div(count, kRun);
    const optim::SquaresList sums = step.new_squares(runs);
    step.add_job(optim::AddSquares{adam.operands.factors, squares, count, sums}, runs, kRun);
    squares = sums;
    count = runs;
  }
  step.add_job(optim::LambParameter{adam, squares});
}

}  // namespace

PendingStep prepare_lamb_step(const Context& context, const Tensor& p, const Gradient& g,
                              const LambState& state, const LambOptions& options,
                              const MixedPrecision& mixed) {
  constexpr std::string_view kOp = "lamb_step";
  Hyperparameters(kOp, p).check_adam(options);
  Step step(kOp, context, p, g, options.lazy ? Walk::kLazy : Walk::kAll, mixed);
  const gather::Matrix m = step.add_moment("m", state.m);
  const gather::Matrix v = step.add_moment("v", state.v);
  step.add_powers(state.b1pow, state.b2pow, options.b1, options.b2);
  const optim::Adam adam{step.operands(m, v), options.lr, 0,          options.wd,
                         options.b1,          options.b2, options.eps};
  if (options.wd == 0 && !options.always_adapt) {
    step.add_job(adam);
  } else if (step.is_lazy()) {
    step.add_job(optim::LambRows{adam});
  } else {
    add_two_passes(step, adam);
  }
  return std::move(step).finish();
}

PendingStep prepare_adam_step(const Context& context, const Tensor& p, const Gradient& g,
                              const AdamState& state, const AdamOptions& options,
                              const MixedPrecision& mixed) {
  constexpr std::string_view kOp = "adam_step";
  Hyperparameters(kOp, p).check_adam(options);
  Step step(kOp, context, p, g, options.lazy ? Walk::kLazy : Walk::kAll, mixed);
  const gather::Matrix m = step.add_moment("m", state.m);
  const gather::Matrix v = step.add_moment("v", state.v);
  step.add_counter(state.step, options.b1, options.b2);
  step.add_job(optim::Adam{step.operands(m, v), options.lr, options.decoupled ? 0 : options.wd,
                           options.decoupled ? options.wd : 0, options.b1, options.b2,
                           options.eps});
  return std::move(step).finish();
}

PendingStep prepare_sgd_step(const Context& context, const Tensor& p, const Gradient& g,
                             const std::optional<Tensor>& m, const SgdOptions& options,
                             const MixedPrecision& mixed) {
  constexpr std::string_view kOp = "sgd_step";
  const Hyperparameters hyperparameters(kOp, p);
  hyperparameters.check_rate("lr", options.lr);
  hyperparameters.check_rate("wd", options.wd);
  hyperparameters.check_rate("momentum", options.momentum);
  const bool has_momentum = options.momentum != 0;
  if (has_momentum && !m) fail(kOp, "m is needed with a momentum of {}", options.momentum);
  // Without momentum or decay, the other rows would not move anyway.
  const bool is_lazy = options.lazy || (!has_momentum && options.wd == 0);
  Step step(kOp, context, p, g, is_lazy ? Walk::kLazy : Walk::kAll, mixed);
  const gather::Matrix velocity = has_momentum && m ? step.add_moment("m", *m) : gather::Matrix{};
  step.add_job(optim::Sgd{step.operands(velocity, {}), options.lr, options.wd, options.momentum,
                          options.nesterov});
  return std::move(step).finish();
}

PendingStep prepare_rowwise_adagrad_step(const Context& context, const Tensor& p, const Gradient& g,
                                         const Tensor& sums, const RowwiseAdagradOptions& options,
                                         const MixedPrecision& mixed) {
  constexpr std::string_view kOp = "rowwise_adagrad_step";
  const Hyperparameters hyperparameters(kOp, p);
  hyperparameters.check_rate("lr", options.lr);
  hyperparameters.check_rate("wd", options.wd);
  hyperparameters.check_eps(options.eps);
  Step step(kOp, context, p, g, Walk::kRows, mixed);
  const gather::Matrix row_sums = step.add_row_sums("sums", sums);
  step.add_job(
      optim::RowwiseAdagrad{step.operands({}, row_sums), options.lr, options.wd, options.eps});
  return std::move(step).finish();
}

}  // namespace skerry
