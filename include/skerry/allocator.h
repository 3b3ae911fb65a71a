#include "skerry/runtime/allocator.h"  // This path is kept for existing programs.
