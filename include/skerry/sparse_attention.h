#include "skerry/attention/sparse_attention.h"  // This path is kept for existing programs.
