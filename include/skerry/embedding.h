#include "skerry/rows/embedding.h"  // This path is kept for existing programs.
