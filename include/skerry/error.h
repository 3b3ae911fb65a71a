#include "skerry/base/error.h"  // This path is kept for existing programs.
