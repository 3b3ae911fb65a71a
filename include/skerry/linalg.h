#include "skerry/dense/linalg.h"  // This path is kept for existing programs.
