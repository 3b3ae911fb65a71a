#include "skerry/base/dtype.h"  // This path is kept for existing programs.
