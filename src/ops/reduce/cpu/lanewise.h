// The loops of the reductions whose states are the lanes of a vector: extremes of floats, and sums
// of integers and of float64. They keep a line's states in registers, as the compiler's do not.
#pragma once

#include "ops/reduce/cpu/sums.h"
#include "ops/reduce/reducers.h"

namespace skerry::dense {

FoldLoops extreme_loops(Extremum op, DType floating_point);

/// For int32 and int64.
FoldLoops integer_sum_loops(DType dtype);

/// For values, magnitudes and squares.
FoldLoops float64_sum_loops(Term term);

}  // namespace skerry::dense
