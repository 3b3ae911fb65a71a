#pragma once

#include "skerry/runtime/context.h"

namespace skerry::nn {

/// In float32 operations per second, with all of the threads or cores.
double measure_peak(const Context& context);

}  // namespace skerry::nn
