// The matrices that an LU factorisation stands for.
#pragma once

#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry::dense {

struct Triangles {
  Tensor lower;
  Tensor upper;
};

Triangles split_triangles(const Context& context, const Tensor& lu);

/// [..., n, n], where column j has its 1 in row `order[..., j]`. `order` is int64 and packed.
Tensor permutation_matrices(const Context& context, const Tensor& order, DType dtype);

}  // namespace skerry::dense
