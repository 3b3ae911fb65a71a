#include "skerry/runtime/operation.h"  // This path is kept for existing programs.
