#include "skerry/base/half.h"  // This path is kept for existing programs.
