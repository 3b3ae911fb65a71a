// Sparse convolution. Dtypes are float32, float64, float16 and bfloat16; halves sum in float32.
#pragma once

#include <memory>
#include <optional>

#include "skerry/base/api.h"
#include "skerry/conv/rulebook.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry {

namespace conv {
struct Packed;
}

/// A copy of a weight in the layout that its device's kernels read, which `sparse_conv` otherwise
/// makes on every call. Immutable and cheap to copy; any thread and any stream may use it.
class SKERRY_API PackedWeight {
 public:
  /// `weight` is as `sparse_conv` takes it. Waits for the context's stream.
  PackedWeight(const Context& context, const Tensor& weight);

  // Declaring these leaves no move, so that a handle is never empty.
  PackedWeight(const PackedWeight&) = default;
  PackedWeight& operator=(const PackedWeight&) = default;

  /// A new tensor with the weight's values.
  Tensor unpack(const Context& context) const;

  const Dims& shape() const;
  DType dtype() const;
  Device& device() const;

  /// For kernels.
  const std::shared_ptr<const conv::Packed>& packed() const { return packed_; }

 private:
  std::shared_ptr<const conv::Packed> packed_;
};

/// The result is relu((sum + bias) × scale + shift + residual), rounded once. The three vectors are
/// [out channels], in the features' dtype or, beside halves, in float32.
struct SparseConvOptions {
  std::optional<Tensor> bias = {};
  std::optional<Tensor> scale = {};
  std::optional<Tensor> shift = {};
  std::optional<Tensor> residual = {};  ///< Like the result. It may be `out`.
  bool relu = false;
  bool allow_tf32 = false;  ///< Lets a GPU round float32 factors to 11 bits, for its tensor cores.
  std::optional<Tensor> out = {};

  /// Each group of the output's channels reads one group of the input's, and the weight is
  /// [*kernel size, in channels / groups, out channels]. With as many groups as channels, that is a
  /// depthwise convolution.
  int64_t groups = 1;
};

/// Row o of the result sums features[i] × weight[q] over the pairs (i, o, q) of `book`.
/// `features` is [inputs, in channels] and `weight` is [*kernel size, in channels, out channels].
SKERRY_API Tensor sparse_conv(const Context& context, const Tensor& features, const Tensor& weight,
                              const Rulebook& book, const SparseConvOptions& options = {});

/// The same bits, without the packing.
SKERRY_API Tensor sparse_conv(const Context& context, const Tensor& features,
                              const PackedWeight& weight, const Rulebook& book,
                              const SparseConvOptions& options = {});

struct MeasuredFeatures {
  Tensor features;
  Tensor moments;  ///< As `channel_moments` describes them.
};

/// `sparse_conv` before a BatchNorm. The CPU measures each tile while that is still in its cache.
SKERRY_API MeasuredFeatures sparse_conv_with_moments(const Context& context, const Tensor& features,
                                                     const Tensor& weight, const Rulebook& book,
                                                     const SparseConvOptions& options = {});

/// Which gradients to compute.
struct SparseConvBackwardOptions {
  bool need_features = true;
  bool need_weight = true;
  bool need_bias = true;
  bool allow_tf32 = false;
  int64_t groups = 1;
};

struct SparseConvGradients {
  std::optional<Tensor> features;
  std::optional<Tensor> weight;
  std::optional<Tensor> bias;
};

/// The gradients of `sparse_conv` with a bias, groups and no other option.
SKERRY_API SparseConvGradients sparse_conv_backward(const Context& context,
                                                    const Tensor& grad_output,
                                                    const Tensor& features, const Tensor& weight,
                                                    const Rulebook& book,
                                                    const SparseConvBackwardOptions& options = {});

}  // namespace skerry
