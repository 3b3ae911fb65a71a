#include "skerry/conv/autotune.h"  // This path is kept for existing programs.
