#include "skerry/base/function.h"  // This path is kept for existing programs.
