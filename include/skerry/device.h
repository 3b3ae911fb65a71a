#include "skerry/runtime/device.h"  // This path is kept for existing programs.
