// From the arguments of a Python call to those of an op.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>

#include <array>
#include <optional>
#include <string_view>

#include "bindings/bindings.h"
#include "bindings/current.h"
#include "skerry/base/dims.h"
#include "skerry/conv/sparse_pool.h"
#include "skerry/tensor.h"

namespace skerry::python {

inline bool is_any_object(PyObject* /*object*/) { return true; }

// These accept any object, so that a bad one gets an error that names it. They differ in the stubs.

class ArrayLike : public nb::object {
  NB_OBJECT_DEFAULT(ArrayLike, object, "skerry._typing.ArrayLike", is_any_object)
};

class Integers : public nb::object {
  NB_OBJECT_DEFAULT(Integers, object, "skerry._typing.Integers", is_any_object)
};

class Offsets : public nb::object {
  NB_OBJECT_DEFAULT(Offsets, object, "skerry._typing.Offsets", is_any_object)
};

class Numbers : public nb::object {
  NB_OBJECT_DEFAULT(Numbers, object, "skerry._typing.Numbers", is_any_object)
};

using MaybeArray = std::optional<ArrayLike>;

class Call {
 public:
  explicit Call(std::string_view op) : op_(op) {}

  /// Views what has `__dlpack__`, and converts anything else with NumPy. The first array of a call
  /// decides its device.
  Tensor array(std::string_view name, nb::handle object);

  std::optional<Tensor> array(std::string_view name, const MaybeArray& object) {
    return object ? std::optional(array(name, nb::handle(*object))) : std::nullopt;
  }
  Tensor array(std::string_view name, const ArrayLike& object) {
    return array(name, nb::handle(object));
  }

  /// An empty list has no dtype of its own, and NumPy would take it for floats.
  std::optional<Tensor> indices(std::string_view name, const MaybeArray& object);

  /// Never a copy, which the caller would not see. PyTorch is told that its tensor changes.
  std::optional<Tensor> out(const MaybeArray& object, std::string_view name = "out") const;

  /// "sum", "mean" or "max".
  Pooling pooling(std::string_view name, std::string_view word) const;

  /// One integer, or a sequence of them.
  Dims integers(std::string_view name, nb::handle object) const;

  /// A sequence of those.
  std::vector<Dims> offsets(nb::handle object) const;

  /// One number, or a sequence, or a sequence of sequences, flattened.
  std::vector<double> numbers(std::string_view name, nb::handle object) const;

  /// One number or x, y, z; and the lowest x, y, z and then the highest.
  std::array<double, 3> voxel_size(const Numbers& object) const;
  std::optional<std::array<double, 6>> bounds(const std::optional<Numbers>& object) const;

  /// Calls `op(context)` without the GIL.
  template <class Op>
  auto run(Op op) const {
    const Context context = current_context(*device_);
    const ReleaseGil release;
    return op(context);
  }

 private:
  std::string_view op_;
  Device* device_ = nullptr;
};

inline nb::typed<nb::tuple, int, nb::ellipsis> as_tuple(const Dims& values) {
  nb::list list;
  for (const int64_t value : values) list.append(value);
  return nb::tuple(list);
}

}  // namespace skerry::python
