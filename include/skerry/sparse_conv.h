#include "skerry/conv/sparse_conv.h"  // This path is kept for existing programs.
