// Fused sparse attention and its parts.
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>

#include <random>
#include <tuple>

#include "base/check.h"
#include "bindings/call.h"
#include "bindings/current.h"
#include "skerry/attention/pattern_ops.h"
#include "skerry/attention/sparse_attention.h"

namespace skerry::python {
namespace {

using namespace nb::literals;

using MaybeSeed = std::optional<nb::typed<nb::object, int>>;

/// Modulo 2^64, so that signed and unsigned generators both serve.
uint64_t seed_of(std::string_view op, nb::handle seed) {
  if (PyIndex_Check(seed.ptr()) == 0) {
    fail<TypeError>(op, "seed must be an integer, got {}", nb::repr(seed).c_str());
  }
  const uint64_t bits = PyLong_AsUnsignedLongLongMask(seed.ptr());
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return bits;
}

uint64_t fresh_seed() {
  std::random_device source;
  return std::uniform_int_distribution<uint64_t>()(source);
}

/// The arguments that forward and backward share.
struct Inputs {
  Inputs(Call& call, const ArrayLike& queries, const ArrayLike& keys, const ArrayLike& values,
         std::optional<double> scale, const MaybeArray& bias, const MaybeArray& key_mask,
         const MaybeArray& attn_mask, const MaybeArray& edge_keys, const MaybeArray& edge_values,
         double dropout)
      : q(call.array("q", queries)),
        k(call.array("k", keys)),
        v(call.array("v", values)),
        options{scale,
                call.array("bias", bias),
                call.array("key_mask", key_mask),
                call.array("attn_mask", attn_mask),
                call.array("edge_keys", edge_keys),
                call.array("edge_values", edge_values),
                dropout} {}

  Tensor q, k, v;
  SparseAttentionOptions options;
};

nb::typed<nb::object, nb::any> call_attention(
    const ArrayLike& q, const ArrayLike& k, const ArrayLike& v, const Pattern& pattern,
    std::optional<double> scale, const MaybeArray& bias, const MaybeArray& key_mask,
    const MaybeArray& attn_mask, const MaybeArray& edge_keys, const MaybeArray& edge_values,
    double dropout, const MaybeSeed& seed, bool return_weights, bool return_statistics) {
  constexpr std::string_view kOp = "sparse_attention";
  Call call(kOp);
  Inputs in(call, q, k, v, scale, bias, key_mask, attn_mask, edge_keys, edge_values, dropout);
  if (!seed && dropout > 0 && current_context(in.q.device()).stream().is_capturing())
    fail(kOp, "a captured graph would repeat one dropout mask; give a seed if that is meant");
  if (seed || dropout > 0) in.options.seed = seed ? seed_of(kOp, *seed) : fresh_seed();
  in.options.return_weights = return_weights;
  const SparseAttentionResult result = call.run([&](const Context& context) {
    return sparse_attention(context, in.q, in.k, in.v, pattern, in.options);
  });
  nb::list all;
  all.append(result.output);
  if (result.weights) all.append(*result.weights);
  if (return_statistics) all.append(result.statistics);
  return all.size() == 1 ? nb::object(all[0]) : nb::tuple(all);
}

auto call_attention_backward(const ArrayLike& grad_output, const ArrayLike& q, const ArrayLike& k,
                             const ArrayLike& v, const Pattern& pattern, const ArrayLike& output,
                             const ArrayLike& statistics, std::optional<double> scale,
                             const MaybeArray& bias, const MaybeArray& key_mask,
                             const MaybeArray& attn_mask, const MaybeArray& edge_keys,
                             const MaybeArray& edge_values, double dropout, const MaybeSeed& seed,
                             const MaybeArray& weights, const MaybeArray& grad_weights,
                             bool need_bias, bool need_edges) {
  constexpr std::string_view kOp = "sparse_attention_backward";
  Call call(kOp);
  Inputs in(call, q, k, v, scale, bias, key_mask, attn_mask, edge_keys, edge_values, dropout);
  if (!seed && dropout > 0) fail(kOp, "dropout needs the seed of the forward call, got None");
  if (seed) in.options.seed = seed_of(kOp, *seed);
  const Tensor dy = call.array("grad_output", grad_output);
  const SparseAttentionResult forward{call.array("output", output),
                                      call.array("statistics", statistics),
                                      call.array("weights", weights)};
  const SparseAttentionBackwardOptions backward{call.array("grad_weights", grad_weights), need_bias,
                                                need_edges};
  const SparseAttentionGradients grads = call.run([&](const Context& context) {
    return sparse_attention_backward(context, dy, in.q, in.k, in.v, pattern, forward, in.options,
                                     backward);
  });
  return std::tuple(grads.q, grads.k, grads.v, grads.bias, grads.edge_keys, grads.edge_values);
}

Tensor call_sddmm(const ArrayLike& a, const ArrayLike& b, const Pattern& pattern) {
  Call call("sddmm");
  const Tensor by_row = call.array("a", a);
  const Tensor by_column = call.array("b", b);
  return call.run(
      [&](const Context& context) { return sddmm(context, by_row, by_column, pattern); });
}

auto call_sddmm_backward(const ArrayLike& grad_output, const ArrayLike& a, const ArrayLike& b,
                         const Pattern& pattern, bool need_a, bool need_b) {
  Call call("sddmm_backward");
  const Tensor by_row = call.array("a", a);
  const Tensor by_column = call.array("b", b);
  const Tensor dy = call.array("grad_output", grad_output);
  const SddmmGradients grads = call.run([&](const Context& context) {
    return sddmm_backward(context, dy, by_row, by_column, pattern, {need_a, need_b});
  });
  return std::tuple(grads.a, grads.b);
}

Tensor call_softmax(const ArrayLike& values, const Pattern& pattern) {
  Call call("sparse_softmax");
  const Tensor x = call.array("values", values);
  return call.run([&](const Context& context) { return sparse_softmax(context, x, pattern); });
}

Tensor call_softmax_backward(const ArrayLike& grad_output, const ArrayLike& output,
                             const Pattern& pattern) {
  Call call("sparse_softmax_backward");
  const Tensor y = call.array("output", output);
  const Tensor dy = call.array("grad_output", grad_output);
  return call.run(
      [&](const Context& context) { return sparse_softmax_backward(context, dy, y, pattern); });
}

Tensor call_spmm(const ArrayLike& values, const Pattern& pattern, const ArrayLike& b,
                 std::string_view reduce) {
  Call call("spmm");
  const Pooling pooling = call.pooling("reduce", reduce);
  const Tensor weights = call.array("values", values);
  const Tensor dense = call.array("b", b);
  return call.run(
      [&](const Context& context) { return spmm(context, weights, pattern, dense, pooling); });
}

auto call_spmm_backward(const ArrayLike& grad_output, const ArrayLike& values,
                        const Pattern& pattern, const ArrayLike& b, bool need_values, bool need_b,
                        std::string_view reduce) {
  Call call("spmm_backward");
  const Pooling pooling = call.pooling("reduce", reduce);
  const Tensor weights = call.array("values", values);
  const Tensor dense = call.array("b", b);
  const Tensor dy = call.array("grad_output", grad_output);
  const SpmmGradients grads = call.run([&](const Context& context) {
    return spmm_backward(context, dy, weights, pattern, dense, {need_values, need_b, pooling});
  });
  return std::tuple(grads.values, grads.b);
}

Tensor call_additive(const ArrayLike& a, const ArrayLike& b, const ArrayLike& weight,
                     const Pattern& pattern, double slope) {
  Call call("additive_scores");
  const std::array in{call.array("a", a), call.array("b", b), call.array("weight", weight)};
  return call.run([&](const Context& context) {
    return additive_scores(context, in[0], in[1], in[2], pattern, slope);
  });
}

auto call_additive_backward(const ArrayLike& grad_output, const ArrayLike& a, const ArrayLike& b,
                            const ArrayLike& weight, const Pattern& pattern, double slope) {
  Call call("additive_scores_backward");
  const std::array in{call.array("a", a), call.array("b", b), call.array("weight", weight)};
  const Tensor dy = call.array("grad_output", grad_output);
  const AdditiveScoresGradients grads = call.run([&](const Context& context) {
    return additive_scores_backward(context, dy, in[0], in[1], in[2], pattern, slope);
  });
  return std::tuple(grads.a, grads.b, grads.weight);
}

void bind_parts(nb::module_& module) {
  module.def(
      "additive_scores", call_additive, "a"_a, "b"_a, "weight"_a, "pattern"_a,
      "negative_slope"_a = 0.2,
      "weight @ leaky_relu(a[i] + b[j]) for each entry (i, j): the scores of GATv2. `weight` "
      "is [..., d], and the rest is as in `sddmm`.");
  module.def("additive_scores_backward", call_additive_backward, "grad_output"_a, "a"_a, "b"_a,
             "weight"_a, "pattern"_a, "negative_slope"_a = 0.2,
             "The gradients of `a`, `b` and `weight`.");
  module.def("sddmm", call_sddmm, "a"_a, "b"_a, "pattern"_a,
             "a[i] @ b[j] for each entry (i, j), as [..., nnz]. `a` is [..., M, d] and `b` is "
             "[..., N, d].");
  module.def("sddmm_backward", call_sddmm_backward, "grad_output"_a, "a"_a, "b"_a, "pattern"_a,
             nb::kw_only(), "need_a"_a = true, "need_b"_a = true,
             "The gradients of `a` and `b`, with None for one not needed.");
  module.def("sparse_softmax", call_softmax, "values"_a, "pattern"_a,
             "The softmax over each row's entries of `values`, [..., nnz]. A row of -inf gives "
             "zeros.");
  module.def("sparse_softmax_backward", call_softmax_backward, "grad_output"_a, "output"_a,
             "pattern"_a, "The gradient of the values. `output` is the forward result.");
  module.def("spmm", call_spmm, "values"_a, "pattern"_a, "b"_a, "reduce"_a = "sum",
             "Row i is the 'sum', 'mean' or 'max' of value * b[j] over the entries (i, j), or 0 "
             "without any. `values` is [..., nnz] and `b` is [..., N, d].");
  module.def(
      "spmm_backward", call_spmm_backward, "grad_output"_a, "values"_a, "pattern"_a, "b"_a,
      nb::kw_only(), "need_values"_a = true, "need_b"_a = true, "reduce"_a = "sum",
      "The gradients of `values` and `b`, with None for one not needed. Entries that tie for "
      "a maximum share it evenly.");
}

}  // namespace

void bind_attention(nb::module_& module) {
  bind_parts(module);
  module.def("sparse_attention", call_attention, "q"_a, "k"_a, "v"_a, "pattern"_a,
             "scale"_a = nb::none(), "bias"_a = nb::none(), "key_mask"_a = nb::none(),
             "attn_mask"_a = nb::none(), "edge_keys"_a = nb::none(), "edge_values"_a = nb::none(),
             "dropout"_a = 0.0, "seed"_a = nb::none(), "return_weights"_a = false, nb::kw_only(),
             "return_statistics"_a = false,
             R"(Row i sums softmax(scale * q[i] @ k[j] + bias) * v[j] over the entries (i, j).

`q` is [B, H, M, d], `k` is [B, Hkv, N, d] and `v` is [B, Hkv, N, dv], all float32, float64, float16
or bfloat16. Query head h reads key head h // (H / Hkv). `scale` is 1 / sqrt(d) unless given.

`bias` broadcasts to [B, H, nnz], `key_mask` to [B, N] and `attn_mask` to [B, H, M, N]. True keeps
an entry; False or a bias of -inf removes it, and a row with none left gives zeros. `edge_keys`,
[B, H, nnz, d], and `edge_values`, [B, H, nnz, dv], are added to each entry's key and value.
`dropout` zeroes weights as `seed` decides, or else at random.

Returns the output, [B, H, M, dv], or a tuple of it and what else is asked for: the weights before
dropout, [B, H, nnz], and then the rows' statistics, which `sparse_attention_backward` needs.)");
  module.def("sparse_attention_backward", call_attention_backward, "grad_output"_a, "q"_a, "k"_a,
             "v"_a, "pattern"_a, "output"_a, "statistics"_a, nb::kw_only(), "scale"_a = nb::none(),
             "bias"_a = nb::none(), "key_mask"_a = nb::none(), "attn_mask"_a = nb::none(),
             "edge_keys"_a = nb::none(), "edge_values"_a = nb::none(), "dropout"_a = 0.0,
             "seed"_a = nb::none(), "weights"_a = nb::none(), "grad_weights"_a = nb::none(),
             "need_bias"_a = true, "need_edges"_a = true,
             R"(The gradients of q, k, v, bias, edge_keys and edge_values, or None for each absent.

The arguments are those of the forward call and its results. `grad_weights` needs `weights`.)");
}

}  // namespace skerry::python
