#include "skerry/dense/elementwise.h"  // This path is kept for existing programs.
