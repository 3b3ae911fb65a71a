// Reductions, and the vector norm.
#include "skerry/dense/reductions.h"

#include "base/check.h"
#include "bindings/dense_call.h"

namespace skerry::python {
namespace {

using namespace nb::literals;

using Reduction = Tensor (*)(const Context&, const Tensor&, const ReduceOptions&);
using MaybeAxes = std::optional<Integers>;

ReduceOptions options_of(DenseCall& call, const MaybeAxes& axis, bool keepdims,
                         const MaybeArray& out) {
  return {axis ? std::optional(call.integers("axis", *axis)) : std::nullopt, keepdims,
          call.out(out)};
}

void bind_reduction(nb::module_& module, const char* name, Reduction op, const char* doc) {
  module.def(
      name,
      [=](const ArrayLike& x, const MaybeAxes& axis, bool keepdims, const MaybeArray& out) {
        DenseCall call(name);
        const Tensor& input = call.array("x", x);
        const ReduceOptions options = options_of(call, axis, keepdims, out);
        return call.run([&](const Context& context) { return op(context, input, options); });
      },
      "x"_a, "axis"_a = nb::none(), "keepdims"_a = false, nb::kw_only(), "out"_a = nb::none(), doc);
}

Tensor call_vector_norm(const ArrayLike& x, const Number& ord, const MaybeAxes& axis, bool keepdims,
                        const std::optional<DTypeLike>& dtype, const MaybeArray& out) {
  DenseCall call("vector_norm");
  const Tensor& input = call.array("x", x);
  const Scalar power = call.number("ord", ord);
  if (power.dtype() == DType::kComplex128) {
    fail<TypeError>("vector_norm", "ord must be real, got {}", nb::repr(ord).c_str());
  }
  const auto converted = dtype ? std::optional(call.dtype(*dtype)) : std::nullopt;
  const ReduceOptions options = options_of(call, axis, keepdims, out);
  return call.run([&](const Context& context) {
    return linalg::vector_norm(context, input, power.value().real(), options, converted);
  });
}

}  // namespace

void bind_reductions(nb::module_& module) {
  bind_reduction(module, "sum", sum,
                 R"(The sum, kept in float64 on the way. Integers and bool give int64.

As in every reduction, `axis` is one axis or several, None stands for all, and () reduces nothing.
`out` has exactly the result's shape and dtype.)");
  bind_reduction(module, "mean", mean,
                 "The mean of floating-point or complex numbers. That of none is NaN.");
  bind_reduction(module, "max", max, "The largest element, or NaN if there is one.");
  bind_reduction(module, "min", min, "The smallest element, or NaN if there is one.");
  bind_reduction(module, "any", any, "Whether any element differs from 0.");
  bind_reduction(module, "all", all, "Whether all elements differ from 0.");
  module.def("vector_norm", call_vector_norm, "x"_a, "ord"_a = 2, "axis"_a = nb::none(),
             "keepdims"_a = false, "dtype"_a = nb::none(), nb::kw_only(), "out"_a = nb::none(),
             R"(sum(abs(x) ** ord) ** (1 / ord), without overflow or underflow on the way.

An `ord` of 0 counts the elements that are not 0, and inf and -inf give the largest and the smallest
magnitude. `x` is floating-point or complex, and is first converted to `dtype`, which is of the same
kind and no narrower. A negative or infinite `ord` refuses an empty reduced axis.)");
}

}  // namespace skerry::python
