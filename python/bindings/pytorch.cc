#include "bindings/pytorch.h"

#include "bindings/current.h"

namespace skerry::python {
namespace {

/// Making a name anew for each use would take longer than looking it up.
struct Names {
  static nb::handle of(const char* text) { return PyUnicode_InternFromString(text); }

  nb::handle torch = of("torch");
  nb::handle tensor = of("Tensor");
  nb::handle overrides = of("overrides");
  nb::handle has_torch_function = of("has_torch_function_unary");
  nb::handle strided = of("strided");
  nb::handle to_dlpack = of("to_dlpack");
  nb::handle is_cpu = of("is_cpu");
  nb::handle requires_grad = of("requires_grad");
  nb::handle is_conj = of("is_conj");
  nb::handle is_neg = of("is_neg");
  nb::handle layout = of("layout");
};

const Names& names() {
  static const Names all;
  return all;
}

bool is_true(const nb::object& flag) { return flag.ptr() == Py_True; }

/// The current stream, if PyTorch's work on the tensor is already in its order.
std::optional<Stream> stream_in_step_with(nb::handle tensor) {
  if (is_true(tensor.attr(names().is_cpu))) return current_context(cpu()).stream();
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
  const Names& name = names();
  const nb::handle torch = PyDict_GetItem(PyImport_GetModuleDict(), name.torch.ptr());
  if (!torch || !tensor.type().is(nb::getattr(torch, name.tensor, nb::none()))) return std::nullopt;
  if (is_true(torch.attr(name.overrides).attr(name.has_torch_function)(tensor)) ||
      is_true(tensor.attr(name.requires_grad)) || is_true(tensor.attr(name.is_conj)()) ||
      is_true(tensor.attr(name.is_neg)()) ||
      !tensor.attr(name.layout).is(torch.attr(name.strided))) {
    return std::nullopt;
  }
  const std::optional<Stream> stream = stream_in_step_with(tensor);
  if (!stream) return std::nullopt;
  return OrderedCapsule{torch.attr(name.to_dlpack)(tensor), *stream};
}

}  // namespace skerry::python
