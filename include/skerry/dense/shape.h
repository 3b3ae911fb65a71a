// A tensor's shape as a tensor.
#pragma once

#include "skerry/base/api.h"
#include "skerry/tensor.h"

namespace skerry {

/// An int32 vector on the CPU. Throws `ValueError` if an extent does not fit.
SKERRY_API Tensor shape(const Tensor& x);

/// The same in int64.
SKERRY_API Tensor shape64(const Tensor& x);

}  // namespace skerry
