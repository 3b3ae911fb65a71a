#include "skerry/runtime/random.h"  // This path is kept for existing programs.
