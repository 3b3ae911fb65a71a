// Hierarchical softmax. At node n, branch 1 has probability sigmoid(weight[n] · x + bias[n]).
//
// `x` is [samples, width] and `weight` is [nodes, width], both float32, float64, float16 or
// bfloat16. A bias is [nodes] or [nodes, 1], in any of those dtypes.
#pragma once

#include <cstdint>
#include <optional>

#include "skerry/base/api.h"
#include "skerry/rows/class_tree.h"
#include "skerry/rows/selected_rows.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry {

struct HSigmoidOptions {
  std::optional<Tensor> bias = {};

  /// Each sample's own path, in place of its label's in the default tree. It ends before the first
  /// negative node, and any code but 0 is branch 1. Both are int32 or int64 [samples, length].
  std::optional<TreePaths> paths = {};
};

/// [samples, 1]: minus the log-probability of each path. `label` is int32 or int64, [samples] or
/// [samples, 1]; with custom paths, neither it nor `num_classes` is used. The labels or the paths
/// are checked, which waits for the stream.
SKERRY_API Tensor hsigmoid_loss(const Context& context, const Tensor& x, const Tensor& label,
                                int64_t num_classes, const Tensor& weight,
                                const HSigmoidOptions& options = {});

struct HSigmoidGradients {
  Tensor x;
  SelectedRows weight;         ///< Merged, over the nodes visited. `to_dense` gives the dense one.
  std::optional<Tensor> bias;  ///< Dense.
};

/// `grad_output` is [samples, 1].
SKERRY_API HSigmoidGradients hsigmoid_loss_backward(const Context& context,
                                                    const Tensor& grad_output, const Tensor& x,
                                                    const Tensor& label, int64_t num_classes,
                                                    const Tensor& weight,
                                                    const HSigmoidOptions& options = {});

/// [samples, classes]: the log-probability of every class, which is never positive.
SKERRY_API Tensor hsigmoid_log_prob(const Context& context, const Tensor& x, const ClassTree& tree,
                                    const Tensor& weight, const std::optional<Tensor>& bias = {});

/// Both are [samples, k], the likeliest first; of equals, the lower class.
struct TopClasses {
  Tensor log_probs;
  Tensor classes;  ///< int64.
};

/// Exactly the `k` likeliest classes. The search leaves out the subtrees that cannot hold one.
SKERRY_API TopClasses hsigmoid_top_k(const Context& context, const Tensor& x, const ClassTree& tree,
                                     int64_t k, const Tensor& weight,
                                     const std::optional<Tensor>& bias = {});

}  // namespace skerry
