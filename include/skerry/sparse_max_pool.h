#include "skerry/conv/sparse_max_pool.h"  // This path is kept for existing programs.
