// The choice among the SIMD targets that the CPU kernels are compiled for.
#pragma once

#include <string_view>
#include <vector>

#include "skerry/base/api.h"

namespace skerry {

/// The targets that this processor runs, best first: "avx512", "avx2", "neon" and "baseline".
SKERRY_API std::vector<std::string_view> simd_targets();

/// The target in use: the last `set_simd_target`, else `SKERRY_ISA`, else the best one.
SKERRY_API std::string_view get_simd_target();

/// Chooses one of `simd_targets()` for the whole process. Targets may round differently.
SKERRY_API void set_simd_target(std::string_view name);

}  // namespace skerry
