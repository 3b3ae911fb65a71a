// `Call` for the dense ops, which also take numbers, and are often too small to pay for a copy of
// a `Tensor`.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "bindings/call.h"
#include "skerry/dense/operand.h"

namespace skerry::python {

class DTypeLike : public nb::object {
  NB_OBJECT_DEFAULT(DTypeLike, object, "skerry._typing.DTypeLike", is_any_object)
};

class Number : public nb::object {
  NB_OBJECT_DEFAULT(Number, object, "complex", is_any_object)
};

/// What it returns lives as long as it and the Python objects do.
class DenseCall {
 public:
  explicit DenseCall(std::string_view op) : op_(op), call_(op) {}

  /// The first array that is not on the CPU decides the device.
  const Tensor& array(std::string_view name, nb::handle object);

  /// Python's own numbers stay numbers.
  Operand operand(std::string_view name, nb::handle object);

  /// A number, or the value of an array without axes.
  Scalar number(std::string_view name, nb::handle object) const;

  /// Skerry's, NumPy's or PyTorch's dtype, or its name.
  DType dtype(nb::handle object) const;

  Dims integers(std::string_view name, nb::handle object) const;

  /// It counts as an array for the choice of the device.
  std::optional<Tensor> out(const MaybeArray& object);

  /// Calls `op(context)` without the GIL.
  template <class Op>
  auto run(Op op) const {
    const Context context = current_context(*device_);
    const ReleaseGil release;
    return op(context);
  }

 private:
  std::optional<Scalar> python_number(std::string_view name, nb::handle object) const;
  void note_device(const Tensor& tensor);

  std::string_view op_;
  Call call_;
  Device* device_ = &cpu();
  std::array<std::optional<Tensor>, 3> imported_;
  size_t imports_ = 0;
};

/// The value of a tensor with one element, once the work that may be writing it is done.
Scalar read_item(const Tensor& tensor);

/// The class that `bind_tensor` made, to add methods to.
inline nb::class_<Tensor> tensor_class() {
  return nb::borrow<nb::class_<Tensor>>(nb::type<Tensor>());
}

}  // namespace skerry::python
