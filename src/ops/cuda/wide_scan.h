#pragma once

#include <cstdint>

#include "ops/primitives.h"

namespace skerry {

/// For sums past 2^31, which no CPU kernel needs. It takes at most 2^31 - 1 elements.
void exclusive_scan(OnCuda, const Context&, BufferView<int64_t> values);

}  // namespace skerry
