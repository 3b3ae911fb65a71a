// Pooling: over a rulebook's pairs, and over groups of rows.
#include <nanobind/stl/string_view.h>

#include "base/check.h"
#include "bindings/call.h"
#include "skerry/conv/sparse_max_pool.h"
#include "skerry/conv/sparse_pool.h"

namespace skerry::python {
namespace {

using namespace nb::literals;

void bind_max_pool(nb::module_& module) {
  module.def(
      "sparse_max_pool",
      [](const ArrayLike& features, const Rulebook& book) {
        Call call("sparse_max_pool");
        const Tensor x = call.array("features", features);
        return call.run([&](const Context& context) { return sparse_max_pool(context, x, book); });
      },
      "features"_a, "book"_a,
      "The maximum, channel by channel, of the input rows that `book` pairs with each output.\n\n"
      "It may be negative. A NaN wins, and an output without pairs is 0.");
  module.def(
      "sparse_max_pool_backward",
      [](const ArrayLike& grad_output, const ArrayLike& features, const Rulebook& book) {
        Call call("sparse_max_pool_backward");
        const Tensor x = call.array("features", features);
        const Tensor dy = call.array("grad_output", grad_output);
        return call.run(
            [&](const Context& context) { return sparse_max_pool_backward(context, dy, x, book); });
      },
      "grad_output"_a, "features"_a, "book"_a,
      "The gradient of the features. A tie sends it to the lowest-numbered row.");
}

void bind_over_pairs(nb::module_& module, const char* op, const char* rows_name,
                     Tensor (*pool)(const Context&, const Tensor&, const Rulebook&),
                     const char* doc) {
  module.def(
      op,
      [=](const ArrayLike& rows, const Rulebook& book) {
        Call call(op);
        const Tensor x = call.array(rows_name, rows);
        return call.run([&](const Context& context) { return pool(context, x, book); });
      },
      nb::arg(rows_name), "book"_a, doc);
}

Tensor call_pool_rows(const ArrayLike& features, const ArrayLike& groups, int64_t count,
                      std::string_view pooling) {
  Call call("pool_rows");
  const Tensor x = call.array("features", features);
  const Tensor own = call.indices("groups", groups).value_or(Tensor());
  const Pooling mode = call.pooling("pooling", pooling);
  return call.run([&](const Context& context) { return pool_rows(context, x, own, count, mode); });
}

Tensor call_pool_rows_backward(const ArrayLike& grad_output, const ArrayLike& features,
                               const ArrayLike& groups, std::string_view pooling) {
  Call call("pool_rows_backward");
  const Tensor x = call.array("features", features);
  const Tensor dy = call.array("grad_output", grad_output);
  const Tensor own = call.indices("groups", groups).value_or(Tensor());
  const Pooling mode = call.pooling("pooling", pooling);
  return call.run(
      [&](const Context& context) { return pool_rows_backward(context, dy, x, own, mode); });
}

}  // namespace

void bind_pool(nb::module_& module) {
  constexpr const char* kGradient = "The gradient of the features.";
  bind_max_pool(module);
  bind_over_pairs(module, "sparse_sum_pool", "features", sparse_sum_pool,
                  "The sum of the input rows that `book` pairs with each output.");
  bind_over_pairs(module, "sparse_avg_pool", "features", sparse_avg_pool,
                  "The mean of the input rows that `book` pairs with each output, or 0 if none.");
  bind_over_pairs(module, "sparse_sum_pool_backward", "grad_output", sparse_sum_pool_backward,
                  kGradient);
  bind_over_pairs(module, "sparse_avg_pool_backward", "grad_output", sparse_avg_pool_backward,
                  kGradient);
  module.def("pool_rows", call_pool_rows, "features"_a, "groups"_a, "count"_a, "pooling"_a = "sum",
             R"(Row g of the `count` is the 'sum', 'mean' or 'max' of the rows i with groups[i] = g.

A negative entry leaves its row out, and a group without rows is 0.)");
  module.def("pool_rows_backward", call_pool_rows_backward, "grad_output"_a, "features"_a,
             "groups"_a, "pooling"_a = "sum", kGradient);
}

}  // namespace skerry::python
