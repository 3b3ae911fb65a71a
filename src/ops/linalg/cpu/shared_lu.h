// LU of one large matrix on all threads, from OpenBLAS's serial routines.
#pragma once

#include "ops/linalg/lapack.h"

namespace skerry::dense {

/// Whether the matrices are large, and too few to give each thread one.
bool is_worth_sharing(const Factorisation& job);

void factor_on_all_threads(const Context& context, const Factorisation& job);

}  // namespace skerry::dense
