#include "skerry/runtime/fft.h"  // This path is kept for existing programs.
