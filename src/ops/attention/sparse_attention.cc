#include "skerry/attention/sparse_attention.h"

#include <cmath>
#include <cstdlib>

#include "base/check.h"
#include "base/real.h"
#include "ops/attention/convert.h"
#include "ops/attention/kernels.h"
#include "ops/attention/operands.h"
#include "skerry/attention/pattern_ops.h"
#include "tensor/layout.h"
#include "tensor/operands.h"

namespace skerry {
namespace {

using attention::as_dtype;
using attention::folded;
using attention::view_of_vectors;
using MaybeTensor = std::optional<Tensor>;

attention::Vectors view_if_present(const MaybeTensor& tensor) {
  return tensor ? view_of_vectors(*tensor) : attention::Vectors{};
}

/// Shaped like `like` but for its width. If heads lie within rows there, they do here, so that a
/// caller who transposed [B, S, H, d] can transpose back without a copy.
Tensor new_vectors(const Context& context, const Tensor& like, int64_t width, bool zeroed) {
  const Dims& n = like.shape();
  const Dims shape{n[0], n[1], n[2], width};
  Tensor result = (zeroed ? Tensor::zeros : Tensor::empty)(context, shape, like.dtype());
  const int64_t head_stride = std::abs(like.strides()[1]);
  if (n[1] < 2 || n[2] < 2 || head_stride == 0 || head_stride >= std::abs(like.strides()[2])) {
    return result;
  }
  return result.as_strided(shape, {n[2] * n[1] * width, width, n[1] * width, 1});
}

/// The checked arguments that forward and backward share, in the forms that the kernels take.
struct Inputs {
  Inputs(std::string_view op, const Context& context, const Tensor& queries, const Tensor& keys,
         const Tensor& values, const Pattern& pattern, const SparseAttentionOptions& options) {
    check_vectors(op, context, queries, keys, values, pattern);
    check_options(op, context, queries.dtype(), options);
    const Dims& n = queries.shape();
    const int64_t key_heads = keys.shape()[1];
    if (options.key_mask) {
      const Dims shape{n[0], pattern.num_columns()};
      attention::check_broadcast(op, context, "key_mask", *options.key_mask, shape);
      key_mask = attention::as_bool(op, context, "key_mask", *options.key_mask).broadcast_to(shape);
    }
    if (options.attn_mask) {
      const Dims shape{n[0], n[1], n[2], pattern.num_columns()};
      attention::check_broadcast(op, context, "attn_mask", *options.attn_mask, shape);
      attn_mask =
          attention::as_bool(op, context, "attn_mask", *options.attn_mask).broadcast_to(shape);
    }
    const attention::Slices slices = attention::slices_for(op, *pattern.plan(), {n[0], n[1]});
    is_empty = slices.count() == 0 || pattern.nnz() == 0;
    if (is_empty) return;

    q = folded(context, queries, 4);
    k = folded(context, keys, 4);
    v = folded(context, values, 4);
    if (options.edge_keys) edge_keys = folded(context, *options.edge_keys, 4);
    if (options.edge_values) edge_values = folded(context, *options.edge_values, 4);
    if (options.bias) {
      Dims shape = options.bias->shape();
      if (shape.empty()) shape.push_back(1);
      shape.back() = pattern.nnz();
      const Tensor wide = as_dtype(context, *options.bias, sum_dtype(q.dtype()));
      bias = folded(context, wide.broadcast_to(shape), 3).broadcast_to(entries_shape);
    }
    problem = {.dtype = q.dtype(),
               .slices = slices,
               .group = n[1] / key_heads,
               .key_width = n[3],
               .value_width = out_shape[3],
               .q = view_of_vectors(q),
               .k = view_of_vectors(k),
               .v = view_of_vectors(v),
               .scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(n[3]))),
               .bias = view_if_present(bias),
               .edge_keys = view_if_present(edge_keys),
               .edge_values = view_if_present(edge_values),
               .dropout = attention::Dropout::with_chance(options.dropout, options.seed)};
    if (key_mask) {
      const Dims& s = key_mask->strides();
      problem.key_mask = {static_cast<const uint8_t*>(key_mask->raw_data()), s[0], 0, 0, s[1]};
    }
    if (attn_mask) {
      const Dims& s = attn_mask->strides();
      problem.attn_mask = {static_cast<const uint8_t*>(attn_mask->raw_data()), s[0], s[1], s[2],
                           s[3]};
    }
  }

  void check_vectors(std::string_view op, const Context& context, const Tensor& queries,
                     const Tensor& keys, const Tensor& values, const Pattern& pattern) {
    const Arguments arguments(op, context);
    arguments.check("q", queries, 4);
    arguments.check("k", keys, 4);
    arguments.check("v", values, 4);
    const DType dtype = queries.dtype();
    check_real(op, "q", dtype);
    const Dims& n = queries.shape();
    const int64_t key_heads = keys.shape()[1];
    const int64_t value_width = values.shape()[3];
    if (n[2] != pattern.num_rows() || keys.shape()[2] != pattern.num_columns()) {
      fail(op,
           "q and k must be [batch, heads, tokens, width] with the pattern's {} and {} tokens, "
           "got shapes {} and {}",
           pattern.num_rows(), pattern.num_columns(), n, keys.shape());
    }
    arguments.check("k", keys, {n[0], key_heads, pattern.num_columns(), n[3]}, dtype);
    arguments.check("v", values, {n[0], key_heads, pattern.num_columns(), value_width}, dtype);
    if (n[1] != key_heads && (key_heads == 0 || n[1] % key_heads != 0)) {
      fail(op, "the heads of q must be a multiple of those of k, got {} and {}", n[1], key_heads);
    }
    if (n[3] == 0 || value_width == 0) {
      fail(op, "q and v must be at least 1 wide, got shapes {} and {}", n, values.shape());
    }
    key_width = n[3];
    out_shape = {n[0], n[1], n[2], value_width};
    statistics_shape = {n[0], n[1], n[2], 2};
    entries_shape = {n[0], n[1], pattern.nnz()};
  }

  void check_options(std::string_view op, const Context& context, DType dtype,
                     const SparseAttentionOptions& options) const {
    const Arguments arguments(op, context);
    if (options.scale && !std::isfinite(*options.scale)) {
      fail(op, "scale must be finite, got {}", *options.scale);
    }
    if (std::isnan(options.dropout) || options.dropout < 0 || options.dropout > 1) {
      fail(op, "dropout must be from 0 to 1, got {}", options.dropout);
    }
    if (const auto& given = options.bias) {
      attention::check_broadcast(op, context, "bias", *given, entries_shape);
      if (given->dtype() != sum_dtype(dtype))
        arguments.check("bias", *given, given->shape(), dtype);
    }
    const Dims& n = entries_shape;
    if ((options.edge_keys || options.edge_values) && n[2] > kMaxPatternRuns) {
      fail(op, "edge vectors allow at most {} entries, got {}", kMaxPatternRuns, n[2]);
    }
    if (options.edge_keys) {
      arguments.check("edge_keys", *options.edge_keys, {n[0], n[1], n[2], key_width}, dtype);
    }
    if (options.edge_values) {
      arguments.check("edge_values", *options.edge_values, {n[0], n[1], n[2], out_shape[3]}, dtype);
    }
  }

  int64_t key_width = 0;
  Dims out_shape, statistics_shape, entries_shape;
  bool is_empty = false;  // Then every result is zero, and only the shapes are set.
  Tensor q, k, v;
  MaybeTensor bias, key_mask, attn_mask, edge_keys, edge_values;
  attention::Attention problem{};
};

}  // namespace

SparseAttentionResult sparse_attention(const Context& context, const Tensor& q, const Tensor& k,
                                       const Tensor& v, const Pattern& pattern,
                                       const SparseAttentionOptions& options) {
  constexpr std::string_view kOp = "sparse_attention";
  Inputs in(kOp, context, q, k, v, pattern, options);
  const DType sums = sum_dtype(q.dtype());
  SparseAttentionResult result{.output = new_vectors(context, q, in.out_shape[3], in.is_empty),
                               .statistics = (in.is_empty ? Tensor::zeros : Tensor::empty)(
                                   context, in.statistics_shape, sums)};
  if (options.return_weights) result.weights = Tensor::empty(context, in.entries_shape, sums);
  if (!in.is_empty) {
    in.problem.out = view_of_vectors(result.output);
    in.problem.statistics = result.statistics.mutable_raw_data();
    const attention::PerEntry scores = view_if_present(result.weights);
    TensorOperation operation(
        context.stream(), kOp,
        {&in.q, &in.k, &in.v, if_present(in.bias), if_present(in.key_mask),
         if_present(in.attn_mask), if_present(in.edge_keys), if_present(in.edge_values)},
        {&result.output, &result.statistics, if_present(result.weights)});
    operation.hold(pattern.plan());
    visit_platform(context, [&](auto on) {
      attention::attend(on, context, *pattern.plan(), in.problem, scores);
      if (!scores) return;
      attention::softmax_rows(
          on, context, *pattern.plan(),
          {.dtype = sums, .slices = in.problem.slices, .values = scores, .out = scores});
    });
  }
  if (result.weights) result.weights = as_dtype(context, *result.weights, q.dtype());
  return result;
}

SparseAttentionGradients sparse_attention_backward(
    const Context& context, const Tensor& grad_output, const Tensor& q, const Tensor& k,
    const Tensor& v, const Pattern& pattern, const SparseAttentionResult& forward,
    const SparseAttentionOptions& options, const SparseAttentionBackwardOptions& backward_options) {
  constexpr std::string_view kOp = "sparse_attention_backward";
  Inputs in(kOp, context, q, k, v, pattern, options);
  const Arguments arguments(kOp, context);
  const DType sums = sum_dtype(q.dtype());
  arguments.check("grad_output", grad_output, in.out_shape, q.dtype());
  arguments.check("output", forward.output, in.out_shape, q.dtype());
  arguments.check("statistics", forward.statistics, in.statistics_shape, sums);
  MaybeTensor grad_scores;
  if (const auto& grad_weights = backward_options.grad_weights) {
    if (!forward.weights) fail(kOp, "grad_weights needs the weights of the forward call");
    arguments.check("weights", *forward.weights, in.entries_shape, q.dtype());
    arguments.check("grad_weights", *grad_weights, in.entries_shape, q.dtype());
    grad_scores = sparse_softmax_backward(context, as_dtype(context, *grad_weights, sums),
                                          as_dtype(context, *forward.weights, sums), pattern);
  }

  const auto like = [&](const Tensor& input) {
    return new_vectors(context, input, input.shape()[3], in.is_empty);
  };
  SparseAttentionGradients grads{like(q), like(k), like(v)};
  if (backward_options.need_edges) {
    if (options.edge_keys) grads.edge_keys = like(*options.edge_keys);
    if (options.edge_values) grads.edge_values = like(*options.edge_values);
  }
  MaybeTensor per_entry;
  const Tensor* bias = backward_options.need_bias ? if_present(options.bias) : nullptr;
  // A softmax ignores a bias that is the same for all entries.
  if (bias != nullptr && (in.is_empty || bias->ndim() == 0 || bias->shape().back() == 1)) {
    grads.bias = Tensor::zeros(context, bias->shape(), bias->dtype());
  } else if (bias != nullptr) {
    per_entry = Tensor::empty(context, in.entries_shape, sums);
  }
  if (in.is_empty) return grads;

  const Tensor grad_out = folded(context, grad_output, 4);
  const Tensor out = folded(context, forward.output, 4);
  const Tensor statistics = packed(context, forward.statistics);
  in.problem.out = view_of_vectors(out);
  in.problem.statistics = view_of_vectors(statistics).data;
  const attention::AttentionGradients views{.grad_out = view_of_vectors(grad_out),
                                            .grad_scores = view_if_present(grad_scores),
                                            .q = view_of_vectors(grads.q),
                                            .k = view_of_vectors(grads.k),
                                            .v = view_of_vectors(grads.v),
                                            .bias = view_if_present(per_entry),
                                            .edge_keys = view_if_present(grads.edge_keys),
                                            .edge_values = view_if_present(grads.edge_values)};
  TensorOperation operation(
      context.stream(), kOp,
      {&in.q, &in.k, &in.v, if_present(in.bias), if_present(in.key_mask), if_present(in.attn_mask),
       if_present(in.edge_keys), if_present(in.edge_values), &grad_out, &out, &statistics},
      {&grads.q, &grads.k, &grads.v, if_present(grads.edge_keys), if_present(grads.edge_values)});
  operation.hold(pattern.plan());
  visit_platform(context, [&](auto on) {
    attention::attend_backward(on, context, *pattern.plan(), in.problem, views);
  });
  if (per_entry) {
    grads.bias = attention::sum_to_shape(context, *per_entry, bias->shape(), bias->dtype());
  }
  return grads;
}

}  // namespace skerry
