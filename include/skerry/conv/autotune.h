// The autotuner picks, for each kind of call, the fastest of a kernel's tilings. All of them give
// the same bits, so it changes the speed and nothing else.
#pragma once

#include "skerry/base/api.h"

namespace skerry {

/// The last `set_autotune`, else whether `SKERRY_AUTOTUNE` is anything but 0.
SKERRY_API bool get_autotune();

/// While off, every call takes the default tiling, and the cache on disk is not touched.
SKERRY_API void set_autotune(bool on);

}  // namespace skerry
