// The parts of sparse attention as ops of their own. Dtypes are float32, float64, float16 and
// bfloat16; halves sum in float32. Leading axes are the same in all arguments. The pattern's batch
// shape is empty, or those axes; with two of them it may also broadcast, or be their product.
#pragma once

#include <optional>

#include "skerry/attention/pattern.h"
#include "skerry/base/api.h"
#include "skerry/conv/sparse_pool.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry {

/// a[i]·b[j] for each entry (i, j). `a` is [..., M, d], `b` is [..., N, d], the result [..., nnz].
SKERRY_API Tensor sddmm(const Context& context, const Tensor& a, const Tensor& b,
                        const Pattern& pattern);

struct SddmmBackwardOptions {
  bool need_a = true;
  bool need_b = true;
};

struct SddmmGradients {
  std::optional<Tensor> a;
  std::optional<Tensor> b;
};

SKERRY_API SddmmGradients sddmm_backward(const Context& context, const Tensor& grad_output,
                                         const Tensor& a, const Tensor& b, const Pattern& pattern,
                                         const SddmmBackwardOptions& options = {});

/// The softmax over each row's entries of `values`, [..., nnz]. A row of -infinity gives zeros.
SKERRY_API Tensor sparse_softmax(const Context& context, const Tensor& values,
                                 const Pattern& pattern);

/// `output` is the forward result. Where it is zero, `grad_output` is ignored.
SKERRY_API Tensor sparse_softmax_backward(const Context& context, const Tensor& grad_output,
                                          const Tensor& output, const Pattern& pattern);

/// Row i of the result sums value × b[j] over the entries (i, j). `values` is [..., nnz], `b` is
/// [..., N, d], the result [..., M, d]. `reduce` takes their mean or their maximum instead; a row
/// without entries is 0.
SKERRY_API Tensor spmm(const Context& context, const Tensor& values, const Pattern& pattern,
                       const Tensor& b, Pooling reduce = Pooling::kSum);

struct SpmmBackwardOptions {
  bool need_values = true;
  bool need_b = true;
  Pooling reduce = Pooling::kSum;  ///< Entries that tie for a maximum share its gradient evenly.
};

struct SpmmGradients {
  std::optional<Tensor> values;
  std::optional<Tensor> b;
};

SKERRY_API SpmmGradients spmm_backward(const Context& context, const Tensor& grad_output,
                                       const Tensor& values, const Pattern& pattern,
                                       const Tensor& b, const SpmmBackwardOptions& options = {});

/// weight·leaky_relu(a[i] + b[j]) for each entry (i, j): the scores of GATv2. `weight` is [..., d],
/// and the rest is as in `sddmm`.
SKERRY_API Tensor additive_scores(const Context& context, const Tensor& a, const Tensor& b,
                                  const Tensor& weight, const Pattern& pattern,
                                  double negative_slope = 0.2);

struct AdditiveScoresGradients {
  Tensor a;
  Tensor b;
  Tensor weight;
};

SKERRY_API AdditiveScoresGradients additive_scores_backward(
    const Context& context, const Tensor& grad_output, const Tensor& a, const Tensor& b,
    const Tensor& weight, const Pattern& pattern, double negative_slope = 0.2);

}  // namespace skerry
