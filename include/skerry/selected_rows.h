#include "skerry/rows/selected_rows.h"  // This path is kept for existing programs.
