#include "skerry/attention/pattern_ops.h"  // This path is kept for existing programs.
