// BatchNorm over rows.
#include "skerry/conv/batch_norm.h"

#include <nanobind/stl/tuple.h>

#include <tuple>

#include "bindings/call.h"

namespace skerry::python {
namespace {

using namespace nb::literals;

Tensor call_channel_moments(const ArrayLike& features) {
  Call call("channel_moments");
  const Tensor x = call.array("features", features);
  return call.run([&](const Context& context) { return channel_moments(context, x); });
}

Tensor call_batch_norm(const ArrayLike& features, const ArrayLike& moments,
                       const MaybeArray& weight, const MaybeArray& bias, double epsilon,
                       const MaybeArray& residual, bool relu) {
  Call call("batch_norm");
  const Tensor x = call.array("features", features);
  const Tensor given = call.array("moments", moments);
  const BatchNormOptions options{call.array("weight", weight), call.array("bias", bias), epsilon,
                                 call.array("residual", residual), relu};
  return call.run([&](const Context& context) { return batch_norm(context, x, given, options); });
}

auto call_batch_norm_backward(const ArrayLike& grad_output, const ArrayLike& features,
                              const ArrayLike& moments, const MaybeArray& weight, double epsilon,
                              const MaybeArray& relu_output, bool moments_are_own,
                              bool need_residual) {
  Call call("batch_norm_backward");
  const Tensor x = call.array("features", features);
  const Tensor dy = call.array("grad_output", grad_output);
  const Tensor given = call.array("moments", moments);
  const BatchNormBackwardOptions options{call.array("weight", weight), epsilon,
                                         call.array("relu_output", relu_output), moments_are_own,
                                         need_residual};
  const BatchNormGradients grads = call.run(
      [&](const Context& context) { return batch_norm_backward(context, dy, x, given, options); });
  return std::tuple(grads.features, grads.weight, grads.bias, grads.residual);
}

}  // namespace

void bind_batch_norm(nb::module_& module) {
  module.def("channel_moments", call_channel_moments, "features"_a,
             "[2, channels]: the means of the rows, and their biased variances.");
  module.def("batch_norm", call_batch_norm, "features"_a, "moments"_a, "weight"_a = nb::none(),
             "bias"_a = nb::none(), nb::kw_only(), "epsilon"_a = 1e-5, "residual"_a = nb::none(),
             "relu"_a = false,
             R"(relu((features - mean) / sqrt(variance + epsilon) * weight + bias + residual).

The vectors are float32, or float64 beside float64 features.)");
  module.def("batch_norm_backward", call_batch_norm_backward, "grad_output"_a, "features"_a,
             "moments"_a, "weight"_a = nb::none(), nb::kw_only(), "epsilon"_a = 1e-5,
             "relu_output"_a = nb::none(), "moments_are_own"_a = true, "need_residual"_a = false,
             R"(The gradients of features, weight, bias and, if needed, residual.

`relu_output` is the forward result, if that had the ReLU. Moments that are not the features' own
are constants, as in eval mode.)");
}

}  // namespace skerry::python
