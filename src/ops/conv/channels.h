// Work with one result for each channel, on either platform.
#pragma once

#include "skerry/context.h"
#include "skerry/sparse_conv.h"
#include "skerry/tensor.h"

namespace skerry::conv {

/// Folds bias, scale and shift into the `affine` of an `Epilogue` for features of `dtype`.
Tensor fold_affine(const Context& context, const SparseConvOptions& options, int64_t channels,
                   DType dtype);

/// The sum of the rows of `matrix`, which has dense rows. The split depends on the shape alone.
Tensor sum_rows(const Context& context, const Tensor& matrix);

/// The same, rounded to a `dtype` whose sums have the matrix's.
Tensor sum_rows(const Context& context, const Tensor& matrix, DType dtype);

}  // namespace skerry::conv
