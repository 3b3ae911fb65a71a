#include "skerry/attention/pattern.h"  // This path is kept for existing programs.
