#include "skerry/dense/promotion.h"  // This path is kept for existing programs.
