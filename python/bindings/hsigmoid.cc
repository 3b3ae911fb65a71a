// Hierarchical softmax and its trees.
#include "skerry/rows/hsigmoid.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>

#include <tuple>

#include "base/check.h"
#include "bindings/pickle.h"
#include "bindings/plan.h"
#include "bindings/rows.h"

namespace skerry::python {
namespace {

using namespace nb::literals;

void bind_tree(nb::module_& module) {
  plan_class<ClassTree>(module, "ClassTree",
                        "The binary tree of a hierarchical softmax: C classes at the leaves, and "
                        "C - 1 nodes of which 0 is the root.")
      .def_static(
          "balanced",
          [](int64_t num_classes, const DeviceLike& device) {
            return run_on(resolve(device),
                          [&](const Context& on) { return ClassTree::balanced(on, num_classes); });
          },
          "num_classes"_a, "device"_a = "cpu", "The default tree of `hsigmoid_loss`.")
      .def_static(
          "huffman",
          [](const Numbers& counts, const DeviceLike& device) {
            const std::vector<double> values = Call("ClassTree.huffman").numbers("counts", counts);
            return run_on(resolve(device),
                          [&](const Context& on) { return ClassTree::huffman(on, values); });
          },
          "counts"_a, "device"_a = "cpu",
          "The tree with the least mean depth for classes that occur `counts` times.")
      .def_static(
          "from_children",
          [](const ArrayLike& children) {
            Call call("ClassTree");
            const Tensor table = call.array("children", children);
            return call.run([&](const Context& on) { return ClassTree::from_children(on, table); });
          },
          "children"_a, "The tree with these `children`, on their device.")
      .def_prop_ro("num_classes", &ClassTree::num_classes)
      .def_prop_ro("depth", &ClassTree::depth, "The nodes on the longest path.")
      .def_prop_ro("device", &ClassTree::device, nb::rv_policy::reference)
      .def_prop_ro("children", &ClassTree::children, nb::rv_policy::copy,
                   "[C - 1, 2]: where the two branches of each node lead. Class c is c, and node n "
                   "is C + n. A node's number is above its parent's.")
      .def(
          "paths",
          [](const ClassTree& self, const ArrayLike& label) {
            Call call("ClassTree.paths");
            const Tensor labels = call.indices("label", label).value_or(Tensor());
            const TreePaths paths =
                call.run([&](const Context& context) { return self.paths(context, labels); });
            return std::tuple(paths.table, paths.code);
          },
          "label"_a, "(path_table, path_code) for `hsigmoid_loss`, both [samples, depth].")
      .def(
          "to",
          [](const ClassTree& self, const DeviceLike& destination) {
            Device& device = resolve(destination);
            if (device == self.device()) return self;
            return run_on(device, [&](const Context& context) {
              return ClassTree::from_children(context, self.children());
            });
          },
          "device"_a)
      .def("__getstate__", [](const ClassTree& self) { return pickled(self.children()); })
      .def("__setstate__",
           [](ClassTree& self, const State& state) {
             const auto [children] = unpickled<Tensor>("ClassTree", state);
             new (&self)
                 ClassTree(ClassTree::from_children(current_context(children.device()), children));
           })
      .def("__repr__", [](const ClassTree& self) {
        return fmt::format("ClassTree({} classes, depth {}, device='{}')", self.num_classes(),
                           self.depth(), self.device().name());
      });
}

struct LossArguments {
  LossArguments(std::string_view op, const ArrayLike& given_x, const MaybeArray& given_label,
                const ArrayLike& given_weight, const MaybeArray& bias, const MaybeArray& path_table,
                const MaybeArray& path_code)
      : call(op),
        x(call.array("x", given_x)),
        weight(call.array("weight", given_weight)),
        options{call.array("bias", bias)} {
    const std::optional<Tensor> table = call.indices("path_table", path_table);
    const std::optional<Tensor> code = call.indices("path_code", path_code);
    if (table && code) {
      options.paths = {*table, *code};
    } else if (table || code) {
      fail(op, "path_table and path_code go together, got only {}",
           table ? "path_table" : "path_code");
    } else if (const auto labels = call.indices("label", given_label)) {
      label = *labels;
    } else {
      fail(op, "label is needed without custom paths, got None");
    }
  }

  Call call;
  Tensor x;
  Tensor weight;
  HSigmoidOptions options;
  Tensor label;
};

Tensor call_loss(const ArrayLike& x, const MaybeArray& label, int64_t num_classes,
                 const ArrayLike& weight, const MaybeArray& bias, const MaybeArray& path_table,
                 const MaybeArray& path_code) {
  const LossArguments a("hsigmoid_loss", x, label, weight, bias, path_table, path_code);
  return a.call.run([&](const Context& context) {
    return hsigmoid_loss(context, a.x, a.label, num_classes, a.weight, a.options);
  });
}

auto call_loss_backward(const ArrayLike& grad_output, const ArrayLike& x, const MaybeArray& label,
                        int64_t num_classes, const ArrayLike& weight, const MaybeArray& bias,
                        const MaybeArray& path_table, const MaybeArray& path_code) {
  LossArguments a("hsigmoid_loss_backward", x, label, weight, bias, path_table, path_code);
  const Tensor grad = a.call.array("grad_output", grad_output);
  const HSigmoidGradients grads = a.call.run([&](const Context& context) {
    return hsigmoid_loss_backward(context, grad, a.x, a.label, num_classes, a.weight, a.options);
  });
  return std::tuple(grads.x, grads.weight, grads.bias);
}

Tensor call_log_prob(const ArrayLike& x, const ClassTree& tree, const ArrayLike& weight,
                     const MaybeArray& bias) {
  Call call("hsigmoid_log_prob");
  const Tensor input = call.array("x", x);
  const Tensor w = call.array("weight", weight);
  const std::optional<Tensor> b = call.array("bias", bias);
  return call.run([&](const Context& on) { return hsigmoid_log_prob(on, input, tree, w, b); });
}

auto call_top_k(const ArrayLike& x, const ClassTree& tree, int64_t k, const ArrayLike& weight,
                const MaybeArray& bias) {
  Call call("hsigmoid_top_k");
  const Tensor input = call.array("x", x);
  const Tensor w = call.array("weight", weight);
  const std::optional<Tensor> b = call.array("bias", bias);
  const TopClasses top =
      call.run([&](const Context& on) { return hsigmoid_top_k(on, input, tree, k, w, b); });
  return std::tuple(top.log_probs, top.classes);
}

}  // namespace

void bind_hsigmoid(nb::module_& module) {
  bind_tree(module);
  module.def("hsigmoid_loss", call_loss, "x"_a, "label"_a.none(), "num_classes"_a, "weight"_a,
             "bias"_a = nb::none(), "path_table"_a = nb::none(), "path_code"_a = nb::none(),
             R"([samples, 1]: minus the log-probability of each sample's path through a binary tree.

At node n, branch 1 has probability sigmoid(weight[n] @ x + bias[n]). The path is the label's in
`ClassTree.balanced(num_classes)`, or else the sample's row of `path_table` up to its first negative
node, with the branches in `path_code`.)");
  module.def("hsigmoid_loss_backward", call_loss_backward, "grad_output"_a, "x"_a, "label"_a.none(),
             "num_classes"_a, "weight"_a, "bias"_a = nb::none(), "path_table"_a = nb::none(),
             "path_code"_a = nb::none(),
             "The gradients of x, weight and bias. The weight's is row-sparse, over the nodes "
             "visited.");
  module.def("hsigmoid_log_prob", call_log_prob, "x"_a, "tree"_a, "weight"_a, "bias"_a = nb::none(),
             "[samples, classes]: the log-probability of every class.");
  module.def("hsigmoid_top_k", call_top_k, "x"_a, "tree"_a, "k"_a, "weight"_a,
             "bias"_a = nb::none(),
             "(log_probs, classes) of exactly the k likeliest classes, by a search of the tree.");
}

}  // namespace skerry::python
