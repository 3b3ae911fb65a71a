#pragma once

#include <cstdint>

#include "skerry/conv/sparse_pool.h"

namespace skerry::conv {

/// `pool_rows` without a check or a wait. `groups` is packed int32, and ascends; rows of -1 come
/// last.
Tensor pool_runs(const Context& context, const Tensor& features, const Tensor& groups,
                 int64_t count, Pooling pooling);

}  // namespace skerry::conv
