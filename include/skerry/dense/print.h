// Tensors as text.
#pragma once

#include <iosfwd>
#include <string>

#include "skerry/base/api.h"
#include "skerry/tensor.h"

namespace skerry {

/// The values in aligned columns, with the dtype and the device. Of over 1000 elements, only the
/// edges are read and shown. Waits for the tensor's stream.
SKERRY_API std::string to_string(const Tensor& tensor);

SKERRY_API std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

}  // namespace skerry
