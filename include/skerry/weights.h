#include "skerry/nn/weights.h"  // This path is kept for existing programs.
