#include "skerry/rows/class_tree.h"  // This path is kept for existing programs.
