// Tensors to and from DLPack. All of this needs the GIL.
#pragma once

#include <nanobind/ndarray.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "bindings/bindings.h"
#include "skerry/tensor.h"

namespace skerry::python {

using DlpackDevice = std::pair<int, int>;
using DlpackVersion = std::pair<int, int>;

DlpackDevice dlpack_device(const Device& device);
nb::dlpack::dtype dlpack_dtype(DType dtype);

/// Views an object that has `__dlpack__`. Its data are ready in the order of the current stream.
Tensor import_dlpack(std::string_view op, std::string_view name, nb::handle object);

/// `Tensor.__dlpack__`.
nb::object export_dlpack(const Tensor& tensor, std::optional<int64_t> stream,
                         std::optional<DlpackVersion> max_version,
                         std::optional<DlpackDevice> dl_device, std::optional<bool> copy);

/// Makes `consumer` wait for the work that may be writing `tensor`: that of the stream on which it
/// was made, and of the current one. Releases the GIL meanwhile.
void hand_over(const Tensor& tensor, const Stream& consumer);

}  // namespace skerry::python
