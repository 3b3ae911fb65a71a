// BatchNorm over the rows of [rows, channels] features, with the residual and the ReLU that follow
// it. Features are float32, float64, float16 or bfloat16. Vectors are float32, or float64 beside
// float64 features.
#pragma once

#include <optional>

#include "skerry/base/api.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry {

/// [2, channels]: the means, then the biased variances. Without rows they are 0. `sparse_conv` can
/// give those of its result on the way.
SKERRY_API Tensor channel_moments(const Context& context, const Tensor& features);

struct BatchNormOptions {
  std::optional<Tensor> weight = {};
  std::optional<Tensor> bias = {};
  double epsilon = 1e-5;
  std::optional<Tensor> residual = {};  ///< Like the features.
  bool relu = false;
};

/// relu((features - mean) / sqrt(variance + epsilon) × weight + bias + residual), rounded once.
SKERRY_API Tensor batch_norm(const Context& context, const Tensor& features, const Tensor& moments,
                             const BatchNormOptions& options = {});

struct BatchNormBackwardOptions {
  std::optional<Tensor> weight = {};
  double epsilon = 1e-5;
  std::optional<Tensor> relu_output = {};  ///< The forward result, if it had the ReLU.
  bool moments_are_own = true;             ///< If not they are constants, as in eval mode.
  bool need_residual = false;
};

struct BatchNormGradients {
  Tensor features;
  Tensor weight;
  Tensor bias;
  std::optional<Tensor> residual;
};

SKERRY_API BatchNormGradients batch_norm_backward(const Context& context, const Tensor& grad_output,
                                                  const Tensor& features, const Tensor& moments,
                                                  const BatchNormBackwardOptions& options = {});

}  // namespace skerry
