#include "skerry/dense/print.h"  // This path is kept for existing programs.
