#include "skerry/rows/gradient_norm.h"  // This path is kept for existing programs.
