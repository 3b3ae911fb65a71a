// Views, copies and casts of tensors, and their values as Python's numbers and as text.
#include <nanobind/stl/complex.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>

#include <complex>
#include <functional>
#include <numeric>
#include <vector>

#include "base/check.h"
#include "bindings/dense_call.h"
#include "bindings/dlpack.h"
#include "skerry/dense/copy.h"
#include "skerry/dense/print.h"
#include "skerry/dense/promotion.h"
#include "skerry/dense/shape.h"

namespace skerry::python {
namespace {

using namespace nb::literals;

constexpr std::string_view kIndexing = "Tensor.__getitem__";

Slice slice_of(nb::handle item) {
  Py_ssize_t start = 0;
  Py_ssize_t stop = 0;
  Py_ssize_t step = 0;
  if (PySlice_Unpack(item.ptr(), &start, &stop, &step) != 0) throw nb::python_error();
  return {start, stop, step};
}

int64_t index_of(nb::handle item) {
  // To NumPy a bool is a mask, and not 0 or 1.
  if (PyBool_Check(item.ptr()) || PyIndex_Check(item.ptr()) == 0) {
    fail<TypeError>(kIndexing, "an index must be an integer, a slice, None or ..., got {}",
                    nb::repr(item).c_str());
  }
  const int64_t index = PyNumber_AsSsize_t(item.ptr(), PyExc_IndexError);
  if (index == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return index;
}

/// NumPy's basic indexing.
Tensor view_at(const Tensor& tensor, nb::handle key) {
  const nb::tuple items =
      PyTuple_Check(key.ptr()) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key);
  int ellipses = 0;
  int unnamed = tensor.ndim();
  for (const nb::handle item : items) {
    ellipses += item.is(nb::ellipsis()) ? 1 : 0;
    unnamed -= item.is(nb::ellipsis()) || item.is_none() ? 0 : 1;
  }
  if (ellipses > 1 || unnamed < 0) {
    fail<IndexError>(kIndexing, "too many indices for shape {}: {}", tensor.shape(),
                     nb::repr(key).c_str());
  }
  Tensor view = tensor;
  int axis = 0;
  for (const nb::handle item : items) {
    if (item.is(nb::ellipsis())) {
      axis += unnamed;
    } else if (item.is_none()) {
      Dims shape = view.shape();
      shape.insert(shape.begin() + axis++, 1);
      view = view.reshape(std::move(shape));
    } else if (PySlice_Check(item.ptr())) {
      view = view.slice(axis++, slice_of(item));
    } else {
      view = view.select(axis, index_of(item));
    }
  }
  return view;
}

void assign(const Tensor& self, nb::handle key, const ArrayLike& value) {
  DenseCall call("Tensor.__setitem__");
  const Operand source = call.operand("value", value);
  const Tensor target = view_at(self, key);
  const Context context = current_context(self.device());
  const ReleaseGil release;
  copy_to(context, source, target);
}

Tensor reversed_axes(const Tensor& tensor) {
  Dims axes(tensor.ndim());
  std::iota(axes.rbegin(), axes.rend(), 0);
  return tensor.permute(axes);
}

Tensor call_reshape(const ArrayLike& x, const Integers& shape) {
  DenseCall call("reshape");
  const Tensor& input = call.array("x", x);
  const Dims extents = call.integers("shape", shape);
  return call.run([&](const Context& context) { return reshape(context, input, extents); });
}

/// The extents come as one argument, or as one each.
Tensor reshape_method(nb::handle_t<Tensor> self, const nb::args& shape) {
  const nb::handle extents = shape.size() == 1 ? shape[0] : nb::handle(shape);
  return call_reshape(nb::borrow<ArrayLike>(self), nb::borrow<Integers>(extents));
}

Tensor call_astype(const ArrayLike& x, const DTypeLike& dtype) {
  DenseCall call("astype");
  const Tensor& input = call.array("x", x);
  const DType target = call.dtype(dtype);
  return call.run([&](const Context& context) { return astype(context, input, target); });
}

DType call_result_type(const nb::args& operands) {
  std::vector<DenseCall> calls(operands.size(), DenseCall("result_type"));
  std::vector<Operand> converted;
  converted.reserve(calls.size());
  for (DenseCall& call : calls) {
    converted.push_back(call.operand("an operand", operands[converted.size()]));
  }
  return result_type(converted);
}

nb::object item_of(const Tensor& tensor) {
  const Scalar number = read_item(tensor);
  if (number.dtype() == DType::kBool) return nb::bool_(number.integer() != 0);
  if (number.dtype() == DType::kInt64) return nb::int_(number.integer());
  if (number.dtype() == DType::kFloat64) return nb::float_(number.value().real());
  return nb::cast(number.value());
}

int64_t as_index(const Tensor& tensor) {
  if (tensor.ndim() > 0 || kind_of(tensor.dtype()) != DTypeKind::kInteger) {
    fail<TypeError>("Tensor.__index__",
                    "an index must be an integer without axes, got {} of shape {}",
                    name_of(tensor.dtype()), tensor.shape());
  }
  return read_item(tensor).integer();
}

nb::typed<nb::iterator, Tensor> iterate(nb::handle_t<Tensor> self) {
  nb::len(self);  // Throws if there are no axes.
  return nb::steal<nb::iterator>(PySeqIter_New(self.ptr()));
}

std::string text_of(const Tensor& tensor) {
  hand_over(tensor, tensor.stream());
  const ReleaseGil release;
  return to_string(tensor);
}

nb::str formatted(const Tensor& tensor, const nb::str& specification) {
  if (nb::len(specification) == 0) return nb::str(text_of(tensor).c_str());
  return nb::str(item_of(tensor).attr("__format__")(specification));
}

void bind_methods() {
  using Self = nb::handle_t<Tensor>;
  tensor_class()
      .def("__getitem__", view_at, "key"_a.none(), "A view, by integers, slices, None and `...`.")
      .def("__setitem__", assign, "key"_a.none(), "value"_a,
           "Writes `value`, broadcast and cast. It may overlap this tensor.")
      .def("__iter__", iterate)
      .def_prop_ro("T", reversed_axes, "A view with the axes in reverse order.")
      .def_prop_ro(
          "mT", [](const Tensor& self) { return self.transpose(); },
          "A view with the last two axes swapped.")
      .def_prop_ro("real", &Tensor::real)
      .def_prop_ro("imag", &Tensor::imag)
      .def("reshape", reshape_method,
           nb::sig("def reshape(self, *shape: skerry._typing.Integers) -> Tensor"))
      .def(
          "astype",
          [](Self self, const DTypeLike& dtype) {
            return call_astype(nb::borrow<ArrayLike>(self), dtype);
          },
          "dtype"_a)
      .def("item", item_of, nb::sig("def item(self) -> typing.Any"),
           "The only element, as a Python number.")
      .def("__bool__", [](const Tensor& self) { return read_item(self).value() != 0.0; })
      .def("__int__", [](const Tensor& self) { return nb::int_(item_of(self)); })
      .def("__float__", [](const Tensor& self) { return nb::float_(item_of(self)); })
      .def("__complex__", [](const Tensor& self) { return read_item(self).value(); })
      .def("__index__", as_index)
      .def("__format__", formatted)
      .def("__repr__", text_of);
}

void bind_maker(nb::module_& module, const char* name, decltype(&Tensor::empty) make,
                const char* doc) {
  module.def(
      name,
      [=](const Integers& shape, const DTypeLike& dtype, const DeviceLike& device) {
        const DenseCall call(name);
        return make(current_context(resolve(device)), call.integers("shape", shape),
                    call.dtype(dtype));
      },
      "shape"_a, "dtype"_a = "float32", "device"_a = "cpu", doc);
}

/// A function of one array that queues no work.
template <class Function>
void bind_immediate(nb::module_& module, const char* name, Function function, const char* doc) {
  module.def(
      name,
      [=](const ArrayLike& x) { return std::invoke(function, DenseCall(name).array("x", x)); },
      "x"_a, doc);
}

}  // namespace

void bind_views(nb::module_& module) {
  bind_methods();
  bind_maker(module, "empty", Tensor::empty, "A row-major tensor that is not initialised.");
  bind_maker(module, "zeros", Tensor::zeros, "A row-major tensor of zeros.");
  bind_immediate(module, "real", &Tensor::real,
                 "A view of the real parts, or `x` itself if it is real.");
  bind_immediate(module, "imag", &Tensor::imag, "A view of the imaginary parts of a complex `x`.");
  using OfTensor = Tensor (*)(const Tensor&);  // `SelectedRows` has overloads.
  bind_immediate<OfTensor>(module, "shape", shape, "The shape, as an int32 vector on the CPU.");
  bind_immediate<OfTensor>(module, "shape64", shape64, "The shape, as an int64 vector on the CPU.");
  module.def("reshape", call_reshape, "x"_a, "shape"_a,
             "A view if strides can describe it, or else a copy. One extent may be -1.");
  module.def("astype", call_astype, "x"_a, "dtype"_a,
             R"(A new row-major tensor, even if the dtype is the same.

A float becomes an integer by truncation, and NaN gives 0. A complex array can be cast only to
complex or bool.)");
  module.def(
      "broadcast_to",
      [](const ArrayLike& x, const Integers& shape) {
        DenseCall call("broadcast_to");
        return call.array("x", x).broadcast_to(call.integers("shape", shape));
      },
      "x"_a, "shape"_a, "A view that repeats `x` along new leading axes and axes of extent 1.");
  module.def(
      "permute_dims",
      [](const ArrayLike& x, const Integers& axes) {
        DenseCall call("permute_dims");
        return call.array("x", x).permute(call.integers("axes", axes));
      },
      "x"_a, "axes"_a, "A view whose axis i is axis `axes[i]` of `x`.");
  module.def("result_type", call_result_type,
             nb::sig("def result_type(*operands: skerry._typing.ArrayLike) -> DType"),
             "The dtype in which an op on these arrays and numbers computes, by PyTorch's rules.");
}

}  // namespace skerry::python
