// Fused attention over a `Pattern`. Dtypes are float32, float64, float16 and bfloat16; halves sum
// in float32.
#pragma once

#include <cstdint>
#include <optional>

#include "skerry/attention/pattern.h"
#include "skerry/base/api.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry {

/// A mask is bool, and true keeps an entry. One of another dtype must hold only 0 and 1, and the
/// call waits for that check. A bias of -infinity also removes its entry.
struct SparseAttentionOptions {
  std::optional<double> scale = {};  ///< 1 / sqrt(d) unless given.

  /// Broadcasts to [B, H, nnz]. In the dtype of `q` or, beside halves, in float32.
  std::optional<Tensor> bias = {};
  std::optional<Tensor> key_mask = {};     ///< Broadcasts to [B, N].
  std::optional<Tensor> attn_mask = {};    ///< Broadcasts to [B, H, M, N].
  std::optional<Tensor> edge_keys = {};    ///< [B, H, nnz, d], added to each entry's key.
  std::optional<Tensor> edge_values = {};  ///< [B, H, nnz, dv], added to each entry's value.

  /// The chance that a weight is zeroed; the others grow to make up for it. Which ones depends on
  /// the seed, the batch, the head and the entry's number alone.
  double dropout = 0;
  uint64_t seed = 0;
  bool return_weights = false;
};

struct SparseAttentionResult {
  Tensor output;  ///< [B, H, M, dv]

  /// [B, H, M, 2], in float64 for float64 and else in float32: each row's greatest score m, and
  /// 1 / Σ exp(score - m). Both are 0 in a row with nothing to attend to.
  Tensor statistics;
  std::optional<Tensor> weights = {};  ///< [B, H, nnz], before dropout.
};

/// Row i of the output is Σ softmax(scale × q[i]·k[j] + bias) v[j] over the entries (i, j) that
/// the masks keep, or zero if there are none. Nothing else reaches it, not even a NaN.
///
/// `q` is [B, H, M, d], `k` is [B, Hkv, N, d] and `v` is [B, Hkv, N, dv]. Query head h reads key
/// head h / (H / Hkv). The pattern's batch shape broadcasts to [B, H], or is [B × H].
///
/// If `q` lies in memory as [B, M, H, d], so does the output. Gradients follow their inputs alike.
SKERRY_API SparseAttentionResult sparse_attention(const Context& context, const Tensor& q,
                                                  const Tensor& k, const Tensor& v,
                                                  const Pattern& pattern,
                                                  const SparseAttentionOptions& options = {});

struct SparseAttentionBackwardOptions {
  std::optional<Tensor> grad_weights = {};  ///< It needs the weights in the forward result.
  bool need_bias = true;
  bool need_edges = true;
};

/// Each has the shape and dtype of its input.
struct SparseAttentionGradients {
  Tensor q;
  Tensor k;
  Tensor v;
  std::optional<Tensor> bias = {};
  std::optional<Tensor> edge_keys = {};
  std::optional<Tensor> edge_values = {};
};

/// `forward` is what `sparse_attention` returned for the same arguments and `options`.
SKERRY_API SparseAttentionGradients sparse_attention_backward(
    const Context& context, const Tensor& grad_output, const Tensor& q, const Tensor& k,
    const Tensor& v, const Pattern& pattern, const SparseAttentionResult& forward,
    const SparseAttentionOptions& options = {},
    const SparseAttentionBackwardOptions& backward_options = {});

}  // namespace skerry
