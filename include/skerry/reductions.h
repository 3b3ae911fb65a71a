#include "skerry/dense/reductions.h"  // This path is kept for existing programs.
