#include "skerry/dense/operand.h"  // This path is kept for existing programs.
