#include "skerry/runtime/kernel.h"  // This path is kept for existing programs.
