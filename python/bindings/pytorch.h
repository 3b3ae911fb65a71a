// What the bindings know of PyTorch's tensors. They never import PyTorch. All of this needs the
// GIL.
#pragma once

#include <optional>

#include "bindings/bindings.h"
#include "skerry/runtime/context.h"

namespace skerry::python {

bool is_pytorchs(nb::handle object);

/// PyTorch may put off a negation, and DLPack then gives the elements without it.
bool is_negated(nb::handle object);

struct OrderedCapsule {
  nb::object capsule;
  Stream stream;  ///< The data are ready in its order.
};

/// PyTorch's `__dlpack__` takes longer than a small kernel does. This goes around it, where it
/// would have nothing to refuse, nobody to tell, and no streams to order.
std::optional<OrderedCapsule> direct_capsule(nb::handle tensor);

}  // namespace skerry::python
