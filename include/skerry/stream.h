#include "skerry/runtime/stream.h"  // This path is kept for existing programs.
