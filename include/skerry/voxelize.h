#include "skerry/conv/voxelize.h"  // This path is kept for existing programs.
