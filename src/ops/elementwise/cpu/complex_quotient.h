// `complex_divide` in vectors: without its branches, and then with them for the few that need it.
#pragma once

#include "skerry/iterator/map_kernel.h"

namespace skerry::dense {

detail::MapKernel quotient_kernel(DType dtype);

}  // namespace skerry::dense
