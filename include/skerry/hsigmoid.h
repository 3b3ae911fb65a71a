#include "skerry/rows/hsigmoid.h"  // This path is kept for existing programs.
