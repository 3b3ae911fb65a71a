// SelectedRows and embeddings.
#include "bindings/rows.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>

#include <array>

#include "base/check.h"
#include "bindings/pickle.h"
#include "skerry/rows/embedding.h"
#include "skerry/rows/gradient_norm.h"

namespace skerry::python {
namespace {

using namespace nb::literals;

void construct(SelectedRows* self, const ArrayLike& rows, const ArrayLike& values, int64_t height) {
  Call call("SelectedRows");
  const Tensor stored = call.array("values", values);
  const Tensor ids = call.indices("rows", rows).value_or(Tensor());
  call.run([&](const Context& context) { new (self) SelectedRows(context, ids, stored, height); });
}

void restore(SelectedRows& self, const State& state) {
  const auto [rows, values, height] = unpickled<Tensor, Tensor, int64_t>("SelectedRows", state);
  new (&self) SelectedRows(current_context(values.device()), rows, values, height);
}

SelectedRows call_add(const SelectedRows& a, const SelectedRows& b) {
  return run_on(a.device(), [&](const Context& context) { return add(context, a, b); });
}

SelectedRows call_scale(const SelectedRows& x, double factor) {
  return run_on(x.device(), [&](const Context& context) { return scale(context, x, factor); });
}

void bind_predicate(nb::module_& module, const char* name,
                    SelectedRows (*op)(const Context&, const SelectedRows&)) {
  module.def(
      name,
      [op](const SelectedRows& x) {
        return run_on(x.device(), [&](const Context& context) { return op(context, x); });
      },
      "x"_a, "The test of each stored element, with the same rows.");
}

void bind_selected_rows(nb::module_& module) {
  nb::class_<SelectedRows>(module, "SelectedRows",
                           "The [height, ...] tensor whose row r sums the values[i] with "
                           "rows[i] == r.\n\n"
                           "Rows may repeat, in any order. They are checked and copied; the values "
                           "are shared.")
      .def("__init__", construct, "rows"_a, "values"_a, "height"_a)
      .def_prop_ro("rows", &SelectedRows::rows, nb::rv_policy::copy, "int64, and read-only.")
      .def_prop_ro("values", &SelectedRows::values, nb::rv_policy::copy)
      .def_prop_ro("height", &SelectedRows::height)
      .def_prop_ro("dense_shape",
                   [](const SelectedRows& self) { return as_tuple(self.dense_shape()); })
      .def_prop_ro("device", &SelectedRows::device, nb::rv_policy::reference)
      .def_prop_ro("is_merged", &SelectedRows::is_merged,
                   "Whether the rows are distinct and ascending.")
      .def(
          "merged",
          [](const SelectedRows& self) {
            return run_on(self.device(), [&](const Context& on) { return merge(on, self); });
          },
          "Distinct rows, ascending, each with the sum of its values. Halves add in float32.")
      .def("to_dense",
           [](const SelectedRows& self) {
             return run_on(self.device(), [&](const Context& on) { return to_dense(on, self); });
           })
      .def(
          "with_values",
          [](const SelectedRows& self, const ArrayLike& values) {
            return self.with_values(Call("SelectedRows.with_values").array("values", values));
          },
          "values"_a, "The same rows with other values.")
      .def("__add__", call_add, nb::is_operator(), "The merged sum.")
      .def("__mul__", call_scale, nb::is_operator())
      .def("__rmul__", call_scale, nb::is_operator())
      .def(
          "norm",
          [](const SelectedRows& self, double ord) {
            const std::array<Gradient, 1> alone{self};
            return run_on(self.device(),
                          [&](const Context& on) { return total_norm(on, alone, ord); });
          },
          "ord"_a = 2, "The norm of `to_dense()` as one vector, in float64. `ord` is positive.")
      .def("__getstate__",
           [](const SelectedRows& self) {
             return pickled(self.rows(), self.values(), self.height());
           })
      .def("__setstate__", restore)
      .def("__repr__", [](const SelectedRows& self) {
        return fmt::format("SelectedRows({} rows of {}, dtype={}, device='{}')", self.rows().size(),
                           nb::repr(as_tuple(self.dense_shape())).c_str(),
                           name_of(self.values().dtype()), self.device().name());
      });
  module.def("add", call_add, "a"_a, "b"_a, "The merged sum.");
  bind_predicate(module, "isnan", isnan);
  bind_predicate(module, "isinf", isinf);
  bind_predicate(module, "isfinite", isfinite);
  module.def("shape", &shape, "x"_a, "The shape of the values, as an int32 vector on the CPU.");
  module.def("shape64", &shape64, "x"_a, "The shape of the values, as an int64 vector on the CPU.");
}

BagMode parse_mode(std::string_view op, std::string_view mode) {
  if (mode == "sum") return BagMode::kSum;
  if (mode == "mean") return BagMode::kMean;
  fail(op, "mode must be 'sum' or 'mean', got '{}'", mode);
}

Tensor ids_of(Call& call, const ArrayLike& ids) {
  return call.indices("ids", ids).value_or(Tensor());
}

void bind_embedding(nb::module_& module) {
  module.def(
      "embedding",
      [](const ArrayLike& ids, const ArrayLike& weight) {
        Call call("embedding");
        const Tensor table = call.array("weight", weight);
        const Tensor list = ids_of(call, ids);
        return call.run([&](const Context& context) { return embedding(context, list, table); });
      },
      "ids"_a, "weight"_a, "weight[ids], for ids from 0 to the last row.");
  module.def(
      "embedding_backward",
      [](const ArrayLike& grad_output, const ArrayLike& ids, int64_t height,
         std::optional<int64_t> padding_idx, bool scale_grad_by_freq) {
        Call call("embedding_backward");
        const Tensor grad = call.array("grad_output", grad_output);
        const Tensor list = ids_of(call, ids);
        return call.run([&](const Context& context) {
          return embedding_backward(context, grad, list, height, {padding_idx, scale_grad_by_freq});
        });
      },
      "grad_output"_a, "ids"_a, "height"_a, nb::kw_only(), "padding_idx"_a = nb::none(),
      "scale_grad_by_freq"_a = false, "The table's gradient, merged, without the padding row.");
}

void bind_embedding_bag(nb::module_& module) {
  module.def(
      "embedding_bag",
      [](const ArrayLike& ids, const ArrayLike& weight, const MaybeArray& offsets,
         std::string_view mode, const MaybeArray& per_sample_weights, bool include_last_offset,
         std::optional<int64_t> padding_idx, const MaybeArray& out) {
        constexpr std::string_view kOp = "embedding_bag";
        Call call(kOp);
        const Tensor table = call.array("weight", weight);
        const Tensor list = ids_of(call, ids);
        const EmbeddingBagOptions options{call.indices("offsets", offsets), parse_mode(kOp, mode),
                                          call.array("per_sample_weights", per_sample_weights),
                                          include_last_offset, padding_idx};
        const std::optional<Tensor> target = call.out(out);
        return call.run(
            [&](const Context& on) { return embedding_bag(on, list, table, options, target); });
      },
      "ids"_a, "weight"_a, "offsets"_a = nb::none(), nb::kw_only(), "mode"_a = "mean",
      "per_sample_weights"_a = nb::none(), "include_last_offset"_a = false,
      "padding_idx"_a = nb::none(), "out"_a = nb::none(),
      R"(The sum or the mean of the rows of `weight` in each bag. An empty bag gives zeros.

The bags start at `offsets` in ids of one axis, or else are the rows of ids of two. The padding id is
left out, and not counted. A uint8 `weight` has 8-bit rows, and gives float32: each row is its codes,
a float32 scale and a float32 offset.)");
  module.def(
      "embedding_bag_backward",
      [](const ArrayLike& grad_output, const ArrayLike& ids, int64_t height,
         const MaybeArray& offsets, std::string_view mode, const MaybeArray& per_sample_weights,
         bool include_last_offset, std::optional<int64_t> padding_idx, bool scale_grad_by_freq) {
        constexpr std::string_view kOp = "embedding_bag_backward";
        Call call(kOp);
        const Tensor grad = call.array("grad_output", grad_output);
        const Tensor list = ids_of(call, ids);
        const EmbeddingBagOptions options{call.indices("offsets", offsets),
                                          parse_mode(kOp, mode),
                                          call.array("per_sample_weights", per_sample_weights),
                                          include_last_offset,
                                          padding_idx,
                                          scale_grad_by_freq};
        return call.run([&](const Context& context) {
          return embedding_bag_backward(context, grad, list, height, options);
        });
      },
      "grad_output"_a, "ids"_a, "height"_a, "offsets"_a = nb::none(), nb::kw_only(),
      "mode"_a = "mean", "per_sample_weights"_a = nb::none(), "include_last_offset"_a = false,
      "padding_idx"_a = nb::none(), "scale_grad_by_freq"_a = false,
      "The table's gradient, merged, without the padding row.");
  module.def(
      "per_sample_weights_backward",
      [](const ArrayLike& grad_output, const ArrayLike& ids, const ArrayLike& weight,
         const MaybeArray& offsets, const ArrayLike& per_sample_weights, bool include_last_offset,
         std::optional<int64_t> padding_idx) {
        Call call("per_sample_weights_backward");
        const Tensor table = call.array("weight", weight);
        const Tensor grad = call.array("grad_output", grad_output);
        const Tensor list = ids_of(call, ids);
        const EmbeddingBagOptions options{call.indices("offsets", offsets), BagMode::kSum,
                                          call.array("per_sample_weights", per_sample_weights),
                                          include_last_offset, padding_idx};
        return call.run([&](const Context& context) {
          return per_sample_weights_backward(context, grad, list, table, options);
        });
      },
      "grad_output"_a, "ids"_a, "weight"_a, "offsets"_a = nb::none(), nb::kw_only(),
      "per_sample_weights"_a, "include_last_offset"_a = false, "padding_idx"_a = nb::none(),
      "The gradient of the `per_sample_weights` of `embedding_bag`.");
}

}  // namespace

void bind_rows(nb::module_& module) {
  bind_selected_rows(module);
  bind_embedding(module);
  bind_embedding_bag(module);
}

}  // namespace skerry::python
