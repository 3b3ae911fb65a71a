#include "skerry/runtime/transfer.h"  // This path is kept for existing programs.
