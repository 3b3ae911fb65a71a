#include "skerry/runtime/simd.h"  // This path is kept for existing programs.
