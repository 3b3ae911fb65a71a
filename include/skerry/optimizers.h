#include "skerry/rows/optimizers.h"  // This path is kept for existing programs.
