// Fused optimiser steps, in place, for dense and row-sparse gradients.
//
// The parameter `p` and its gradient `g` are float32, float64, float16 or bfloat16. Arithmetic and
// state are float32, or float64 for a float64 parameter. State starts at zero unless stated.
//
// A row-sparse gradient is merged first, and one without rows changes nothing at all. A lazy step
// reads and writes only the listed rows. Any other is the dense step on `to_dense(g)`.
#pragma once

#include <functional>
#include <optional>
#include <utility>

#include "skerry/base/api.h"
#include "skerry/rows/selected_rows.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry {

/// A step whose arguments are checked and whose scratch memory is at hand, but which has written
/// nothing. Prepare the steps of all parameters and then apply them, and an error leaves the whole
/// model as it was. The gradient must not change in between.
class SKERRY_API PendingStep {
 public:
  explicit PendingStep(std::function<void()> queue) : queue_(std::move(queue)) {}
  PendingStep(PendingStep&& other) noexcept : queue_(std::exchange(other.queue_, nullptr)) {}
  PendingStep& operator=(PendingStep&& other) noexcept {
    queue_ = std::exchange(other.queue_, nullptr);
    return *this;
  }

  /// Queues the step on the stream for which it was prepared. A second call is an error.
  void apply();

 private:
  std::function<void()> queue_;
};

/// The two flags have one element each. They are read on the device, so the host does not wait.
struct MixedPrecision {
  std::optional<Tensor> master = {};       ///< float32 weights, of which a half `p` is a copy.
  std::optional<Tensor> skip_update = {};  ///< Unless it is zero, the step changes nothing.
  std::optional<Tensor> grad_scale = {};   ///< The gradient is divided by it.

  /// Where `p` is no longer the rounded `master`, it was written from outside, and is believed.
  bool master_follows = false;
};

struct LambState {
  Tensor m;
  Tensor v;
  Tensor b1pow;  ///< One float32 or float64, which starts at b1.
  Tensor b2pow;
};

struct LambOptions {
  double lr = 1e-3;
  double wd = 0.01;
  double b1 = 0.9;
  double b2 = 0.999;
  double eps = 1e-6;
  bool always_adapt = false;  ///< Uses the trust ratio even without weight decay.
  bool lazy = false;          ///< Each listed row then has a trust ratio of its own.
};

/// With u = m̂ / (√v̂ + eps) + wd p, subtracts lr u |p| / |u|. The ratio is 1 if either norm is 0.
[[nodiscard]] SKERRY_API PendingStep prepare_lamb_step(const Context& context, const Tensor& p,
                                                       const Gradient& g, const LambState& state,
                                                       const LambOptions& options = {},
                                                       const MixedPrecision& mixed = {});

struct AdamState {
  Tensor m;
  Tensor v;
  Tensor step;  ///< One int64: the steps taken.
};

struct AdamOptions {
  double lr = 1e-3;
  double wd = 0;
  double b1 = 0.9;
  double b2 = 0.999;
  double eps = 1e-8;
  bool decoupled = false;  ///< AdamW: wd p is added to the update, and not to the gradient.
  bool lazy = true;
};

/// Subtracts lr m̂ / (√v̂ + eps).
[[nodiscard]] SKERRY_API PendingStep prepare_adam_step(const Context& context, const Tensor& p,
                                                       const Gradient& g, const AdamState& state,
                                                       const AdamOptions& options = {},
                                                       const MixedPrecision& mixed = {});

struct SgdOptions {
  double lr = 1e-3;
  double wd = 0;
  double momentum = 0;
  bool nesterov = false;
  bool lazy = true;
};

/// With d = g + wd p and m = momentum m + d, subtracts lr m, or Nesterov's lr (d + momentum m).
/// Without momentum it needs no `m`.
[[nodiscard]] SKERRY_API PendingStep prepare_sgd_step(const Context& context, const Tensor& p,
                                                      const Gradient& g,
                                                      const std::optional<Tensor>& m,
                                                      const SgdOptions& options = {},
                                                      const MixedPrecision& mixed = {});

struct RowwiseAdagradOptions {
  double lr = 1e-2;
  double wd = 0;
  double eps = 1e-10;
};

/// With d = g + wd p, adds the mean of d² over a row to that row's entry of `sums`, which is
/// [rows], and subtracts lr d / (√sums + eps). It is always lazy.
[[nodiscard]] SKERRY_API PendingStep prepare_rowwise_adagrad_step(
    const Context& context, const Tensor& p, const Gradient& g, const Tensor& sums,
    const RowwiseAdagradOptions& options = {}, const MixedPrecision& mixed = {});

// The steps of a single parameter, at once.

inline void lamb_step(const Context& context, const Tensor& p, const Gradient& g,
                      const LambState& state, const LambOptions& options = {},
                      const MixedPrecision& mixed = {}) {
  prepare_lamb_step(context, p, g, state, options, mixed).apply();
}

inline void adam_step(const Context& context, const Tensor& p, const Gradient& g,
                      const AdamState& state, const AdamOptions& options = {},
                      const MixedPrecision& mixed = {}) {
  prepare_adam_step(context, p, g, state, options, mixed).apply();
}

inline void sgd_step(const Context& context, const Tensor& p, const Gradient& g,
                     const std::optional<Tensor>& m, const SgdOptions& options = {},
                     const MixedPrecision& mixed = {}) {
  prepare_sgd_step(context, p, g, m, options, mixed).apply();
}

inline void rowwise_adagrad_step(const Context& context, const Tensor& p, const Gradient& g,
                                 const Tensor& sums, const RowwiseAdagradOptions& options = {},
                                 const MixedPrecision& mixed = {}) {
  prepare_rowwise_adagrad_step(context, p, g, sums, options, mixed).apply();
}

}  // namespace skerry
