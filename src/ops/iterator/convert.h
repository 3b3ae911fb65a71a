// Casts of arrays in host memory, and the kernels of the public cast.
#pragma once

#include <cstdint>

#include "ops/platform.h"
#include "skerry/base/dtype.h"
#include "skerry/dense/operand.h"
#include "skerry/iterator/map_kernel.h"

namespace skerry::dense {

/// Converts aligned elements without gaps.
void convert_array(DType from, const void* source, DType to, void* target, int64_t count);

/// Stores `number` as one aligned element of `dtype`.
void store_scalar(const Scalar& number, DType dtype, void* target);

/// The value of one aligned element.
Scalar load_scalar(DType dtype, const void* source);

/// `number` as `dtype` holds it.
Scalar rounded_to(DType dtype, const Scalar& number);

detail::MapKernel cast_kernel(OnCpu, DType from, DType to);
detail::MapKernel cast_kernel(OnCuda, DType from, DType to);

}  // namespace skerry::dense
