// The vectors of an epilogue, on either platform.
#pragma once

#include "skerry/conv/sparse_conv.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry::conv {

/// Folds bias, scale and shift into the `affine` of an `Epilogue` for features of `dtype`.
Tensor fold_affine(const Context& context, const SparseConvOptions& options, int64_t channels,
                   DType dtype);

}  // namespace skerry::conv
