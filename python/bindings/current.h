// Python's ops take no context. Each thread has a current one for each device instead.
#pragma once

#include <optional>
#include <string>
#include <variant>

#include "skerry/runtime/context.h"

namespace skerry::python {

/// The innermost one that this thread has entered, or else the device's default stream and pool.
Context current_context(Device& device);

void enter_context(const Context& context);
void leave_context();

/// For a context whose stream is PyTorch's current one until it is left.
void enter_foreign_context(const Context& context);

/// The stream of the innermost context, if that is foreign.
std::optional<Stream> current_foreign_stream();

/// A device, or its name.
using DeviceLike = std::variant<Device*, std::string>;

Device& resolve(const DeviceLike& device);

}  // namespace skerry::python
