#include "bindings/pytorch.h"

#include "bindings/current.h"

namespace skerry::python {
namespace {

bool is_true(const nb::object& flag) { return flag.ptr() == Py_True; }

/// The current stream, if PyTorch's work on the tensor is already in its order.
std::optional<Stream> stream_in_step_with(nb::handle tensor) {
  if (is_true(tensor.attr("is_cpu"))) return current_context(cpu()).stream();
  std::optional<Stream> stream = current_foreign_stream();
  const bool is_there = stream && stream->device() != cpu() && is_true(tensor.attr("is_cuda")) &&
                        nb::cast<int>(tensor.attr("get_device")()) == stream->device().ordinal();
  return is_there ? stream : std::nullopt;
}

}  // namespace

bool is_pytorchs(nb::handle object) { return nb::hasattr(object, "resolve_neg"); }

bool is_negated(nb::handle object) {
  return is_pytorchs(object) && nb::cast<bool>(object.attr("is_neg")());
}

std::optional<OrderedCapsule> direct_capsule(nb::handle tensor) {
  const nb::handle torch = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
  if (!torch || !tensor.type().is(nb::getattr(torch, "Tensor", nb::none()))) return std::nullopt;
  if (is_true(torch.attr("overrides").attr("has_torch_function_unary")(tensor)) ||
      is_true(tensor.attr("requires_grad")) || is_true(tensor.attr("is_conj")()) ||
      is_true(tensor.attr("is_neg")()) || !tensor.attr("layout").is(torch.attr("strided"))) {
    return std::nullopt;
  }
  const std::optional<Stream> stream = stream_in_step_with(tensor);
  if (!stream) return std::nullopt;
  return OrderedCapsule{torch.attr("to_dlpack")(tensor), *stream};
}

}  // namespace skerry::python
