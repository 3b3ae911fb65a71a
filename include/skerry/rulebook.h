#include "skerry/conv/rulebook.h"  // This path is kept for existing programs.
