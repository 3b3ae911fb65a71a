#include "skerry/dense/shape.h"  // This path is kept for existing programs.
