// `pool_rows` inside a network, whose indices need no check.
#pragma once

#include <cstdint>

#include "ops/conv/sites.h"
#include "skerry/conv/sparse_pool.h"

namespace skerry::conv {

/// `groups` is packed int32, and names rows of `out`, which has dense rows. Waits.
void pool_into(const Context& context, const Tensor& features, const Tensor& groups,
               Pooling pooling, const Tensor& out);

/// The same without a wait. If the features are on padded `sites`, the padding is left out. It
/// spares a sort if the groups are known to ascend, with all rows of -1 last.
void queue_pool(const Context& context, const Tensor& features, const Tensor& groups,
                const Sites* sites, bool ascends, Pooling pooling, const Tensor& out);

}  // namespace skerry::conv
