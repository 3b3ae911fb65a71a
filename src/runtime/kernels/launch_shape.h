#pragma once

#include <string_view>

#include "skerry/runtime/device.h"
#include "skerry/runtime/kernel.h"

namespace skerry::detail {

/// Throws unless `device` can run `shape`. Returns whether the grid has any blocks.
bool check_launch_shape(std::string_view op, const Device& device, const LaunchShape& shape);

}  // namespace skerry::detail
