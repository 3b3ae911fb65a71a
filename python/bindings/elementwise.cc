// Elementwise ops, and the operators of `Tensor`.
#include "skerry/dense/elementwise.h"

#include <string>

#include "bindings/dense_call.h"
#include "skerry/dense/linalg.h"

namespace skerry::python {
namespace {

using namespace nb::literals;

using Binary = Tensor (*)(const Context&, const Operand&, const Operand&, OptionalOut);
using Unary = Tensor (*)(const Context&, const Tensor&, OptionalOut);

bool is_operand(PyObject* object) {
  return nb::isinstance<Tensor>(object) || PyFloat_Check(object) || PyLong_Check(object) ||
         PyComplex_Check(object) || PyList_Check(object) || PyTuple_Check(object) ||
         nb::hasattr(object, "__dlpack__") || nb::hasattr(object, "__array__");
}

/// An operator leaves any other object to that object's own method.
class Other : public nb::object {
  NB_OBJECT_DEFAULT(Other, object, "skerry._typing.ArrayLike", is_operand)
};

using Self = nb::handle_t<Tensor>;

struct BinaryCall {
  Tensor operator()(nb::handle a, nb::handle b, const MaybeArray& out = {}) const {
    DenseCall call(name);
    const Operand left = call.operand("a", a);
    const Operand right = call.operand("b", b);
    const std::optional<Tensor> target = call.out(out);
    return call.run([&](const Context& context) { return op(context, left, right, target); });
  }

  const char* name;
  Binary op;
};

struct UnaryCall {
  Tensor operator()(nb::handle x, const MaybeArray& out = {}) const {
    DenseCall call(name);
    const Tensor& input = call.array("x", x);
    const std::optional<Tensor> target = call.out(out);
    return call.run([&](const Context& context) { return op(context, input, target); });
  }

  const char* name;
  Unary op;
};

Tensor call_matmul(nb::handle a, nb::handle b, const MaybeArray& out = {}) {
  DenseCall call("matmul");
  const Tensor& left = call.array("a", a);
  const Tensor& right = call.array("b", b);
  const std::optional<Tensor> target = call.out(out);
  return call.run([&](const Context& context) { return matmul(context, left, right, target); });
}

Tensor call_where(const ArrayLike& condition, const ArrayLike& a, const ArrayLike& b,
                  const MaybeArray& out) {
  DenseCall call("where");
  const Operand mask = call.operand("condition", condition);
  const Operand left = call.operand("a", a);
  const Operand right = call.operand("b", b);
  const std::optional<Tensor> target = call.out(out);
  return call.run(
      [&](const Context& context) { return where(context, mask, left, right, target); });
}

template <class Op>
void bind_function(nb::module_& module, const char* name, Op op, const char* doc) {
  module.def(
      name,
      [op](const ArrayLike& a, const ArrayLike& b, const MaybeArray& out) { return op(a, b, out); },
      "a"_a, "b"_a, "out"_a = nb::none(), doc);
}

template <class Op, class... Extra>
void bind_operator(const std::string& stem, Op op, const Extra&... extra) {
  tensor_class().def(("__" + stem + "__").c_str(),
                     [op](Self self, const Other& other) { return op(self, other, {}); },
                     nb::is_operator(), extra...);
}

/// With the reflected operator, and the one that works in place.
template <class Op>
void bind_operators(const std::string& stem, Op op) {
  bind_operator(stem, op);
  tensor_class()
      .def(("__r" + stem + "__").c_str(),
           [op](Self self, const Other& other) { return op(other, self, {}); }, nb::is_operator())
      .def(("__i" + stem + "__").c_str(),
           [op](Self self, const Other& other) {
             op(self, other, nb::borrow<ArrayLike>(self));
             return self;
           },
           nb::is_operator());
}

void bind_arithmetic(nb::module_& module, BinaryCall call, const char* stem, const char* doc) {
  bind_function(module, call.name, call, doc);
  bind_operators(stem, call);
}

void bind_comparison(nb::module_& module, BinaryCall call, const char* stem, const char* doc) {
  bind_function(module, call.name, call, doc);
  if (call.op != equal && call.op != not_equal) return bind_operator(stem, call);
  // Type checkers hold these two to the signature that `object` gives them.
  const auto signature = "def __" + std::string(stem) + "__(self, other: object, /) -> typing.Any";
  bind_operator(stem, call, nb::sig(signature.c_str()));
}

void bind_unary(nb::module_& module, UnaryCall call, const char* doc,
                const char* method = nullptr) {
  module.def(
      call.name, [call](const ArrayLike& x, const MaybeArray& out) { return call(x, out); }, "x"_a,
      "out"_a = nb::none(), doc);
  if (method != nullptr) tensor_class().def(method, [call](Self self) { return call(self); });
}

}  // namespace

void bind_elementwise(nb::module_& module) {
  bind_arithmetic(module, {"add", add}, "add",
                  R"(a + b, which for bool is "or".

As in every elementwise op, the operands broadcast and are converted to their `result_type`. `out`
has the broadcast shape and a dtype of the result's kind or a higher one, and may overlap them.)");
  bind_arithmetic(module, {"subtract", subtract}, "sub", "a - b. They may not both be bool.");
  bind_arithmetic(module, {"multiply", multiply}, "mul", R"(a * b, which for bool is "and".)");
  bind_arithmetic(module, {"divide", divide}, "truediv", "a / b. Integers give float32.");
  bind_function(module, "maximum", BinaryCall{"maximum", maximum}, "The larger; NaN if either is.");
  bind_function(module, "minimum", BinaryCall{"minimum", minimum},
                "The smaller; NaN if either is.");

  bind_comparison(module, {"equal", equal}, "eq", "a == b.");
  bind_comparison(module, {"not_equal", not_equal}, "ne", "a != b.");
  bind_comparison(module, {"less", less}, "lt", "a < b.");
  bind_comparison(module, {"less_equal", less_equal}, "le", "a <= b.");
  bind_comparison(module, {"greater", greater}, "gt", "a > b.");
  bind_comparison(module, {"greater_equal", greater_equal}, "ge", "a >= b.");

  bind_unary(module, {"negative", negative}, "-x.", "__neg__");
  bind_unary(module, {"abs", abs}, "|x|, which is real.", "__abs__");
  bind_unary(module, {"sqrt", sqrt}, "The square root. Integers give float32.");
  bind_unary(module, {"exp", exp}, "e to the power of x. Integers give float32.");
  bind_unary(module, {"log", log}, "The natural logarithm. Integers give float32.");
  bind_unary(module, {"isnan", isnan}, "Where x, or either part of it, is NaN.");
  bind_unary(module, {"isinf", isinf}, "Where x, or either part of it, is infinite.");
  bind_unary(module, {"isfinite", isfinite}, "Where x is neither NaN nor infinite.");

  module.def("where", call_where, "condition"_a, "a"_a, "b"_a, "out"_a = nb::none(),
             "`a` where `condition`, which is bool, holds, and `b` elsewhere.");

  bind_function(module, "matmul", call_matmul,
                R"(a @ b by NumPy's rules for shapes.

The common dtype must be floating-point or complex. Halves are multiplied as float32.)");
  bind_operators("matmul", call_matmul);
}

}  // namespace skerry::python
