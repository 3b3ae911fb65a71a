#include "skerry/runtime/buffer.h"  // This path is kept for existing programs.
