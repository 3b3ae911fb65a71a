#include "skerry/runtime/diagnostics.h"  // This path is kept for existing programs.
