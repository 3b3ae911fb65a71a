#include "skerry/dense/copy.h"  // This path is kept for existing programs.
