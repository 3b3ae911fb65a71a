// The loops of the reductions whose states are the lanes of a vector: extremes, and sums
// of integers and of float64. They keep a line's states in registers, as the compiler's do not.
#pragma once

#include "ops/reduce/cpu/sums.h"
#include "ops/reduce/reducers.h"

namespace skerry::dense {

/// For a real dtype. Bools are taken as uint8.
FoldLoops extreme_loops(Extremum op, DType dtype);

/// For int32 and int64.
FoldLoops integer_sum_loops(DType dtype);

/// For values, magnitudes and squares.
FoldLoops float64_sum_loops(Term term);

}  // namespace skerry::dense
