#include "skerry/conv/sparse_dense.h"  // This path is kept for existing programs.
