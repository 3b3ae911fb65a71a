#include "skerry/rows/hsigmoid.h"

#include <algorithm>
#include <utility>

#include "base/math.h"
#include "ops/rows/groups.h"
#include "ops/rows/operands.h"
#include "ops/rows/paths.h"
#include "skerry/dense/copy.h"

namespace skerry {
namespace {

/// The checked operands of the logits.
struct Layer {
  Layer(std::string_view op, const Context& context, const Tensor& given_x,
        const Tensor& given_weight, const std::optional<Tensor>& given_bias)
      : x(rows::checked_matrix(op, context, "x", given_x)),
        weight(rows::checked_matrix(op, context, "weight", given_weight)) {
    const Arguments arguments(op, context);
    arguments.check("weight", weight, {nodes(), width()}, x.dtype());
    rows::check_entries(op, "the first axis of x", samples());
    if (!given_bias) return;
    arguments.check_device("bias", given_bias->device());
    check_real(op, "bias", given_bias->dtype());
    rows::check_column(op, "bias", *given_bias, nodes());
    bias = packed(context, *given_bias);
  }

  int64_t samples() const { return x.shape()[0]; }
  int64_t width() const { return x.shape()[1]; }
  int64_t nodes() const { return weight.shape()[0]; }
  DType sums() const { return sum_dtype(x.dtype()); }

  rows::Logits logits() const {
    return {rows::matrix_of(x), rows::matrix_of(weight), rows::reals_of(bias), width()};
  }

  Tensor x;
  Tensor weight;
  std::optional<Tensor> bias;
};

rows::Paths find_paths(std::string_view op, const Context& context, const Layer& layer,
                       const Tensor& label, int64_t classes, const HSigmoidOptions& options) {
  if (options.paths) {
    return rows::Paths::from_tables(op, context, *options.paths, layer.samples(), layer.nodes(),
                                    layer.sums());
  }
  if (classes < 2) fail(op, "num_classes must be at least 2, got {}", classes);
  if (layer.nodes() != classes - 1) {
    fail(op, "weight must have {} rows for {} classes, got shape {}", classes - 1, classes,
         layer.weight.shape());
  }
  return rows::Paths::in_default_tree(op, context, label, layer.samples(), classes, layer.sums());
}

/// Forward without `grad_x`, and backward with it. Returns the scratch of `FollowPaths`.
Tensor follow_paths(std::string_view op, const Context& context, const Layer& layer,
                    const rows::Paths& paths, const Tensor& loss, const Tensor* grad_x) {
  const bool is_backward = grad_x != nullptr;
  const int64_t entries = paths.nodes.size();
  Tensor scratch = Tensor::empty(context, {entries}, layer.sums());
  const TensorOperation operation(
      context.stream(), op,
      {&layer.x, &layer.weight, if_present(layer.bias), is_backward ? &loss : nullptr},
      {is_backward ? grad_x : &loss});
  const int64_t mean_length = entries / std::max<int64_t>(layer.samples(), 1);
  rows::launch(
      context, {op, layer.x.dtype(), layer.samples(), layer.width(), mean_length},
      rows::FollowPaths{layer.logits(), paths.starts.data(), entries, paths.nodes.data<int64_t>(),
                        rows::reals_of(paths.signs), rows::reals_of(scratch), rows::reals_of(loss),
                        is_backward, is_backward ? rows::matrix_of(*grad_x) : rows::Matrix{}});
  return scratch;
}

void check_tree(std::string_view op, const Context& context, const Layer& layer,
                const ClassTree& tree) {
  Arguments(op, context).check_device("tree", tree.device());
  if (layer.nodes() < tree.num_classes() - 1) {
    fail(op, "weight must have a row for each of the tree's {} nodes, got shape {}",
         tree.num_classes() - 1, layer.weight.shape());
  }
}

}  // namespace

Tensor hsigmoid_loss(const Context& context, const Tensor& x, const Tensor& label,
                     int64_t num_classes, const Tensor& weight, const HSigmoidOptions& options) {
  constexpr std::string_view kOp = "hsigmoid_loss";
  const Layer layer(kOp, context, x, weight, options.bias);
  const rows::Paths paths = find_paths(kOp, context, layer, label, num_classes, options);
  Tensor loss = Tensor::empty(context, {layer.samples(), 1}, x.dtype());
  follow_paths(kOp, context, layer, paths, loss, nullptr);
  return loss;
}

HSigmoidGradients hsigmoid_loss_backward(const Context& context, const Tensor& grad_output,
                                         const Tensor& x, const Tensor& label, int64_t num_classes,
                                         const Tensor& weight, const HSigmoidOptions& options) {
  constexpr std::string_view kOp = "hsigmoid_loss_backward";
  const Layer layer(kOp, context, x, weight, options.bias);
  Arguments(kOp, context).check("grad_output", grad_output, {layer.samples(), 1}, x.dtype());
  const rows::Paths paths = find_paths(kOp, context, layer, label, num_classes, options);
  Tensor grad_x = Tensor::empty(context, x.shape(), x.dtype());
  const Tensor grad_logits =
      follow_paths(kOp, context, layer, paths, packed(context, grad_output), &grad_x);

  const TensorOperation operation(context.stream(), kOp, {&layer.x}, {});
  const rows::Groups groups(kOp, context, paths.nodes, layer.nodes());
  const int64_t entries = grad_logits.size();
  HSigmoidGradients grads{std::move(grad_x),
                          groups.sum({rows::matrix_of(layer.x), layer.width(), entries,
                                      paths.owners.data(), grad_logits.raw_data()},
                                     {layer.width()}, x.dtype()),
                          std::nullopt};
  if (layer.bias) {
    // The sums can be stored as halves, but cannot cross between float64 and the others.
    const DType dtype = layer.bias->dtype();
    const Tensor sums = Tensor::zeros(context, layer.bias->shape(),
                                      sum_dtype(dtype) == layer.sums() ? dtype : layer.sums());
    groups.sum_into({rows::matrix_of(grad_logits), 1, entries}, sums);
    grads.bias = sums.dtype() == dtype ? sums : astype(context, sums, dtype);
  }
  return grads;
}

Tensor hsigmoid_log_prob(const Context& context, const Tensor& x, const ClassTree& tree,
                         const Tensor& weight, const std::optional<Tensor>& bias) {
  constexpr std::string_view kOp = "hsigmoid_log_prob";
  constexpr int64_t kScratchElements = int64_t{1} << 22;
  const Layer layer(kOp, context, x, weight, bias);
  check_tree(kOp, context, layer, tree);
  const int64_t classes = tree.num_classes();
  const int64_t nodes = classes - 1;
  Tensor out = Tensor::empty(context, {layer.samples(), classes}, x.dtype());
  const int64_t batch = std::min(ceil_div(kScratchElements, 2 * nodes), layer.samples());
  const Tensor costs = Tensor::empty(context, {batch, 2 * nodes}, layer.sums());
  const TensorOperation operation(
      context.stream(), kOp, {&layer.x, &layer.weight, if_present(layer.bias), &tree.branches()},
      {&out});
  rows::Logits logits = layer.logits();
  rows::Matrix results = rows::matrix_of(out);
  for (int64_t first = 0; first < layer.samples(); first += batch) {
    constexpr int64_t kRun = rows::BranchCosts::kRun;
    const int64_t samples = std::min(batch, layer.samples() - first);
    logits.x.first = rows::matrix_of(layer.x)[first];
    results.first = rows::matrix_of(out)[first];
    rows::launch(context, {kOp, x.dtype(), samples * ceil_div(nodes, kRun), layer.width(), kRun},
                 rows::BranchCosts{logits, samples, nodes, rows::matrix_of(costs)});
    rows::launch(context, {kOp, layer.sums(), samples * classes, 1},
                 rows::AddBranchCosts{rows::matrix_of(costs), tree.branches().data<int32_t>(),
                                      classes, results});
  }
  return out;
}

TopClasses hsigmoid_top_k(const Context& context, const Tensor& x, const ClassTree& tree, int64_t k,
                          const Tensor& weight, const std::optional<Tensor>& bias) {
  constexpr std::string_view kOp = "hsigmoid_top_k";
  const Layer layer(kOp, context, x, weight, bias);
  check_tree(kOp, context, layer, tree);
  if (k < 0 || k > tree.num_classes()) {
    fail(kOp, "k must be from 0 to the {} classes, got {}", tree.num_classes(), k);
  }
  TopClasses top{Tensor::empty(context, {layer.samples(), k}, x.dtype()),
                 Tensor::empty(context, {layer.samples(), k}, DType::kInt64)};
  if (k == 0) return top;
  Buffer<rows::Candidate> scratch(context, layer.samples() * (k + tree.depth()));
  const TensorOperation operation(
      context.stream(), kOp, {&layer.x, &layer.weight, if_present(layer.bias), &tree.children()},
      {&top.log_probs, &top.classes});
  rows::launch(context, {kOp, x.dtype(), layer.samples(), layer.width(), k * tree.depth()},
               rows::SearchTree{layer.logits(), tree.children().data<int32_t>(), tree.num_classes(),
                                tree.depth(), k, scratch.data(), rows::matrix_of(top.log_probs),
                                top.classes.mutable_data<int64_t>()});
  return top;
}

}  // namespace skerry
