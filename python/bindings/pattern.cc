// The plan of sparse attention: building it, asking it, and pickling it.
#include "skerry/attention/pattern.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <functional>
#include <string>
#include <tuple>

#include "base/check.h"
#include "bindings/call.h"
#include "bindings/pickle.h"
#include "bindings/plan.h"

namespace skerry::python {
namespace {

using namespace nb::literals;

using IndexBuilder = Pattern (*)(const Context&, const Tensor&, const Tensor&, const Dims&);

Pattern from_indices(std::string_view op, IndexBuilder builder, std::string_view first_name,
                     const ArrayLike& first, const ArrayLike& columns, nb::handle shape) {
  Call call(op);
  const auto by_row = call.indices(first_name, first);
  const auto by_entry = call.indices("columns", columns);
  const Dims sizes = call.integers("shape", shape);
  return call.run([&](const Context& context) {
    return builder(context, by_row.value(), by_entry.value(), sizes);
  });
}

Pattern from_scipy(const nb::object& matrix) {
  constexpr std::string_view kOp = "Pattern.from_scipy";
  if (!nb::hasattr(matrix, "tocoo")) {
    fail<TypeError>(kOp, "matrix must be a SciPy sparse matrix or array, got {}",
                    nb::inst_name(matrix).c_str());
  }
  const nb::object edges = matrix.attr("tocoo")();
  return from_indices(kOp, Pattern::from_edges, "rows", nb::borrow<ArrayLike>(edges.attr("row")),
                      nb::borrow<ArrayLike>(edges.attr("col")), edges.attr("shape"));
}

Pattern from_dense(const ArrayLike& mask) {
  Call call("Pattern.from_dense");
  const Tensor keeps = call.array("mask", mask);
  return call.run([&](const Context& context) { return Pattern::from_dense(context, keeps); });
}

Pattern from_blocks(const ArrayLike& layout, const Integers& block_size,
                    const std::optional<Integers>& shape) {
  constexpr std::string_view kOp = "Pattern.blocks";
  Call call(kOp);
  const Tensor keeps = call.array("layout", layout);
  const Dims block = call.integers("block_size", block_size);
  if (block.empty() || block.size() > 2) {
    fail(kOp, "block_size must be one integer or (rows, columns), got {}", block);
  }
  const Dims sizes = shape ? call.integers("shape", *shape) : Dims{};
  return call.run([&](const Context& context) {
    return Pattern::blocks(context, keeps, {block.front(), block.back()}, sizes);
  });
}

Pattern from_ranges(const ArrayLike& starts, const ArrayLike& ends, int64_t columns) {
  Call call("Pattern.from_ranges");
  const Tensor firsts = call.indices("starts", starts).value_or(Tensor());
  const Tensor stops = call.indices("ends", ends).value_or(Tensor());
  return call.run(
      [&](const Context& on) { return Pattern::from_ranges(on, firsts, stops, columns); });
}

Pattern from_window(int64_t n, int64_t left, int64_t right, const Integers& global_tokens) {
  const Dims tokens = Call("Pattern.sliding_window").integers("global_tokens", global_tokens);
  const ReleaseGil release;
  return Pattern::sliding_window(n, left, right, tokens);
}

Dims shape_of(const Pattern& pattern) { return {pattern.num_rows(), pattern.num_columns()}; }

/// The name of a builder and its arguments, so that a window or blocks stay as small as they were.
State pattern_state(const Pattern& pattern) {
  if (const auto* window = std::get_if<Pattern::Window>(&pattern.recipe())) {
    return pickled("sliding_window", pattern.num_rows(), window->left, window->right,
                   window->global_tokens);
  }
  if (const auto* blocks = std::get_if<Pattern::Blocks>(&pattern.recipe())) {
    return pickled("blocks", blocks->layout, blocks->block_size, shape_of(pattern));
  }
  const Pattern::Edges edges = pattern.edges(Context());
  return pickled("from_edges", edges.rows, edges.columns, shape_of(pattern));
}

template <class... Arguments, class Builder>
Pattern rebuilt(const State& state, Builder builder) {
  return std::apply([&](const auto& /*name*/, const auto&... given) { return builder(given...); },
                    unpickled<std::string, Arguments...>("Pattern", state));
}

void restore_pattern(Pattern& self, const State& state) {
  const auto names = [&](const char* builder) {
    return state.size() > 1 && nb::str(builder).equal(nb::handle(state)[1]);
  };
  const auto on_cpu = [](auto builder) {
    return [=](const auto&... arguments) { return builder(Context(), arguments...); };
  };
  if (names("sliding_window")) {
    new (&self) Pattern(rebuilt<int64_t, int64_t, int64_t, Dims>(state, Pattern::sliding_window));
  } else if (names("blocks")) {
    new (&self) Pattern(rebuilt<Tensor, Pattern::Extent, Dims>(state, on_cpu(Pattern::blocks)));
  } else {
    new (&self) Pattern(rebuilt<Tensor, Tensor, Dims>(state, on_cpu(Pattern::from_edges)));
  }
}

/// Makes a method that takes a device out of a function of a pattern and a context.
template <class Function>
auto on_device(Function function) {
  return [=](const Pattern& self, const DeviceLike& device) {
    const Context context = current_context(resolve(device));
    const ReleaseGil release;
    return std::invoke(function, self, context);
  };
}

std::tuple<Tensor, Tensor> edges_of(const Pattern& pattern, const Context& context) {
  const Pattern::Edges edges = pattern.edges(context);
  return {edges.rows, edges.columns};
}

}  // namespace

void bind_pattern(nb::module_& module) {
  plan_class<Pattern>(module, "Pattern",
                      R"(Which keys (columns) each query (row) attends to.

Per-entry arrays are [..., nnz], in the order in which the entries were given; row by row for masks,
windows and blocks. Columns may be unsorted or repeated, and each entry is an edge of its own.
Leading axes of the arguments give a batch of members with equally many entries, such as one for
each batch and head. Build once, and share among layers, threads and devices.)")
      .def_static(
          "from_csr",
          [](const ArrayLike& offsets, const ArrayLike& columns, const Integers& shape) {
            return from_indices("Pattern.from_csr", Pattern::from_csr, "offsets", offsets, columns,
                                shape);
          },
          "offsets"_a, "columns"_a, "shape"_a,
          "`offsets` is [..., rows + 1] and `columns` is [..., nnz], both int32 or int64. Each "
          "member's offsets start at 0.")
      .def_static(
          "from_edges",
          [](const ArrayLike& rows, const ArrayLike& columns, const Integers& shape) {
            return from_indices("Pattern.from_edges", Pattern::from_edges, "rows", rows, columns,
                                shape);
          },
          "rows"_a, "columns"_a, "shape"_a,
          "Query rows[e] attends to key columns[e]. Both are [..., nnz], int32 or int64.")
      .def_static("from_ranges", from_ranges, "starts"_a, "ends"_a, "columns"_a,
                  "Row i has the columns in range(starts[i], ends[i]), out of `columns`.")
      .def_static("from_dense", from_dense, "mask"_a,
                  "`mask` is [..., rows, columns]: bool, or numbers that are all 0 or 1.")
      .def_static("from_scipy", from_scipy, "matrix"_a,
                  "The stored entries, zeros and repeats included, in the order of "
                  "`matrix.tocoo()`.\n\nFor CSR, CSC and COO that is the order of `matrix.data`.")
      .def_static("blocks", from_blocks, "layout"_a, "block_size"_a, "shape"_a = nb::none(),
                  "Each element of the mask `layout` stands for a block. A `shape` cuts the last "
                  "blocks short.")
      .def_static("sliding_window", from_window, "n"_a, "left"_a, "right"_a,
                  "global_tokens"_a = nb::tuple(),
                  "Query i attends to the keys from i - left to i + right.\n\n"
                  "Global tokens attend to all and are attended to by all, except that right=0 "
                  "keeps the whole pattern causal.")
      .def_prop_ro(
          "shape", [](const Pattern& self) { return as_tuple(shape_of(self)); }, "(rows, columns)")
      .def_prop_ro(
          "batch_shape", [](const Pattern& self) { return as_tuple(self.batch_shape()); },
          "Empty if all batches and heads share the pattern.")
      .def_prop_ro("nnz", &Pattern::nnz, "The entries of one member.")
      .def("edges", on_device(edges_of), "device"_a = "cpu",
           "(rows, columns), each int64 [..., nnz], in the order of per-entry arrays.")
      .def("prepare", on_device(&Pattern::prepare), "device"_a = "cpu",
           "Does now what the first forward and backward ops on `device` would do.")
      .def("tiled_fraction", on_device(&Pattern::tiled_fraction), "device"_a = "cpu",
           "The share of the entries that `device` computes in dense tiles.")
      .def(
          "__repr__",
          [](const Pattern& self) { return fmt::format("<Pattern: {}>", self.summary()); },
          WithoutGil())
      .def("__getstate__", pattern_state)
      .def("__setstate__", restore_pattern);
}

}  // namespace skerry::python
