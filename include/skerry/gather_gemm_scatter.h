#include "skerry/conv/gather_gemm_scatter.h"  // This path is kept for existing programs.
