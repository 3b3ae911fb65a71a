#include "skerry/base/dims.h"  // This path is kept for existing programs.
