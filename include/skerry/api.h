#include "skerry/base/api.h"  // This path is kept for existing programs.
