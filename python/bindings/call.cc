#include "bindings/call.h"

#include <nanobind/stl/vector.h>

#include "base/check.h"
#include "bindings/dlpack.h"
#include "bindings/pytorch.h"

namespace skerry::python {
namespace {

nb::module_ numpy() { return nb::module_::import_("numpy"); }

/// Calls `convert`, and puts the op and the argument in front of what the other library says.
template <class Convert>
auto naming(std::string_view op, std::string_view name, std::string_view need, Convert convert) {
  try {
    return convert();
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception) || error.matches(PyExc_MemoryError)) throw;
    const std::string message =
        fmt::format("{} must be {}: {}", name, need, nb::str(error.value()).c_str());
    if (error.matches(PyExc_OverflowError)) fail<ValueError>(op, "{}", message);
    fail<TypeError>(op, "{}", message);
  }
}

Tensor view_of_object(std::string_view op, std::string_view name, nb::handle object) {
  return nb::isinstance<Tensor>(object) ? nb::cast<Tensor>(object)
                                        : import_dlpack(op, name, object);
}

Tensor convert_array(std::string_view op, std::string_view name, nb::handle object) {
  if (nb::hasattr(object, "__dlpack__")) {
    try {
      return view_of_object(op, name, object);
    } catch (const nb::python_error& error) {
      // DLPack cannot describe the field of a packed record, or the other byte order.
      if (!error.matches(PyExc_BufferError) || !nb::isinstance(object, numpy().attr("ndarray")))
        throw;
    }
  }
  const nb::object array = numpy().attr("asarray")(object);
  return import_dlpack(op, name,
                       array.attr("astype")(array.attr("dtype").attr("newbyteorder")("=")));
}

int64_t to_integer(nb::handle object) {
  const int64_t value = PyLong_AsLongLong(object.ptr());
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

}  // namespace

Tensor Call::array(std::string_view name, nb::handle object) {
  Tensor tensor =
      naming(op_, name, "an array of numbers", [&] { return convert_array(op_, name, object); });
  if (device_ == nullptr) device_ = &tensor.device();
  return tensor;
}

std::optional<Tensor> Call::indices(std::string_view name, const MaybeArray& object) {
  std::optional<Tensor> list = array(name, object);
  if (!object || !list || list->size() > 0 || nb::hasattr(*object, "__dlpack__")) return list;
  return Tensor::empty(current_context(*device_), list->shape(), DType::kInt64);
}

std::optional<Tensor> Call::out(const MaybeArray& object, std::string_view name) const {
  if (!object) return std::nullopt;
  if (nb::isinstance<Tensor>(*object)) return nb::cast<Tensor>(*object);
  if (is_negated(*object)) fail(op_, "{} is a negated view, which cannot be written", name);
  Tensor tensor = naming(op_, name, "an array with __dlpack__",
                         [&] { return import_dlpack(op_, name, *object); });
  if (is_pytorchs(*object)) {
    nb::module_::import_("torch.autograd.graph").attr("increment_version")(*object);
  }
  return tensor;
}

Pooling Call::pooling(std::string_view name, std::string_view word) const {
  if (word == "sum") return Pooling::kSum;
  if (word == "mean") return Pooling::kMean;
  if (word == "max") return Pooling::kMax;
  fail(op_, "{} must be 'sum', 'mean' or 'max', got '{}'", name, word);
}

Dims Call::integers(std::string_view name, nb::handle object) const {
  return naming(op_, name, "an integer or a sequence of integers", [&] {
    const nb::object plain =
        nb::hasattr(object, "tolist") ? object.attr("tolist")() : nb::borrow(object);
    if (PySequence_Check(plain.ptr()) == 0) return Dims{to_integer(plain)};
    Dims values;
    for (const nb::handle item : plain) values.push_back(to_integer(item));
    return values;
  });
}

std::vector<Dims> Call::offsets(nb::handle object) const {
  if (!nb::isinstance<nb::iterable>(object))
    fail<TypeError>(op_, "offsets must be a sequence, got {}", nb::inst_name(object).c_str());
  std::vector<Dims> all;
  for (const nb::handle offset : object) all.push_back(integers("each offset", offset));
  return all;
}

std::vector<double> Call::numbers(std::string_view name, nb::handle object) const {
  return naming(op_, name, "a number or a sequence of numbers", [&] {
    const nb::object plain =
        nb::hasattr(object, "tolist") ? object.attr("tolist")() : nb::borrow(object);
    return nb::cast<std::vector<double>>(
        numpy().attr("asarray")(plain, "float64").attr("ravel")().attr("tolist")());
  });
}

std::array<double, 3> Call::voxel_size(const Numbers& object) const {
  const std::vector<double> size = numbers("voxel_size", object);
  if (size.size() == 1) return {size[0], size[0], size[0]};
  if (size.size() != 3) fail(op_, "voxel_size must be one number or x, y, z, got {}", size);
  return {size[0], size[1], size[2]};
}

std::optional<std::array<double, 6>> Call::bounds(const std::optional<Numbers>& object) const {
  if (!object) return {};
  const std::vector<double> given = numbers("bounds", *object);
  if (given.size() != 6)
    fail(op_, "bounds must be the lowest x, y, z and then the highest, got {}", given);
  return {{given[0], given[1], given[2], given[3], given[4], given[5]}};
}

}  // namespace skerry::python
