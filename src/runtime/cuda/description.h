#pragma once

#include "skerry/runtime/device.h"

namespace skerry::detail {

/// Asks the driver, and makes no context.
DeviceDescription describe_cuda_device(int ordinal);

}  // namespace skerry::detail
