#include "skerry/runtime/blas.h"  // This path is kept for existing programs.
