// Layers that run a trained sparse network, with the names and the weights of its PyTorch modules.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "skerry/base/api.h"
#include "skerry/conv/rulebook.h"
#include "skerry/conv/sparse_conv.h"
#include "skerry/nn/weights.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry::nn {

/// What flows between layers. Copies share their tensors.
struct SparseTensor {
  Tensor features;  ///< [sites, channels]
  Tensor coords;    ///< int32 or int64 [sites, 1 + axes], batch first.
  Dims shape;       ///< The spatial shape.

  /// Those of the layers so far, by key. Start without any for each new input.
  std::map<std::string, Rulebook> rulebooks = {};
};

enum class ConvKind : uint8_t {
  kSubmanifold,
  kRegular,
  kTransposed,
  kInverse,  ///< Restores the input sites of the earlier layer with the same key.
};

enum class WeightLayout : uint8_t {
  /// [out, *kernel, in], as spconv 2 and `skerry.spconv` store it. Like them, a pointwise layer
  /// reads that memory as [in, out].
  kOutFirst,
  /// [*kernel, in, out], as `sparse_conv` takes it and spconv 1 stores it.
  kKernelFirst,
};

struct SparseConvSpec {
  ConvKind kind = ConvKind::kSubmanifold;
  int64_t in_channels = 0;
  int64_t out_channels = 0;
  Dims kernel_size = {3, 3, 3};  ///< One entry for each spatial axis.
  PerAxis stride = 1;            ///< Only regular and transposed layers use stride and padding.
  PerAxis padding = 0;
  PerAxis dilation = 1;
  std::string key = {};  ///< Layers with one key share a rulebook, as with spconv's `indice_key`.
  bool bias = false;

  /// The name of the batch normalisation that follows, if any. It is folded into the layer.
  std::string batch_norm = {};
  double eps = 1e-5;  ///< Of the batch normalisation. Checkpoints do not store it.
  bool relu = false;

  DType dtype = DType::kFloat32;  ///< Of the features. The weights are converted to it.
  bool allow_tf32 = false;
  std::optional<WeightLayout> layout = {};  ///< By default the stored shape tells.
};

/// relu(batch_norm(convolution + bias) + residual) in one kernel. Immutable and cheap to copy; any
/// thread and any stream of its device may use it.
class SKERRY_API SparseConv {
 public:
  /// Takes `name`.weight and `name`.bias, and the batch normalisation's weight, bias, running_mean
  /// and running_var, to the context's device. Waits for the context's stream.
  SparseConv(const Context& context, const Weights& weights, std::string name, SparseConvSpec spec);

  /// `residual` has the shape of the result's features.
  SparseTensor operator()(const Context& context, const SparseTensor& input,
                          const std::optional<Tensor>& residual = {}) const;

  /// The rulebook that a call would use: the input's under this layer's key, or else a new one.
  Rulebook rulebook(const Context& context, const SparseTensor& input) const;

  const std::string& name() const { return name_; }
  const SparseConvSpec& spec() const { return spec_; }

 private:
  std::string name_;
  SparseConvSpec spec_;
  std::optional<PackedWeight> weight_;
  SparseConvOptions options_;
};

/// Joins the channels of tensors on the same sites. The result has the rulebooks of all.
SKERRY_API SparseTensor concatenate(const Context& context, const std::vector<SparseTensor>& parts);

}  // namespace skerry::nn
