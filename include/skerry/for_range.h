#include "skerry/runtime/for_range.h"  // This path is kept for existing programs.
