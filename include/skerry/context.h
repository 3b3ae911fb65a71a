#include "skerry/runtime/context.h"  // This path is kept for existing programs.
