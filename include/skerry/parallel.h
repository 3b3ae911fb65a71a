#include "skerry/runtime/parallel.h"  // This path is kept for existing programs.
