// The index work of LU.
#pragma once

#include <cstdint>
#include <string_view>

#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry::dense {

/// int64 [..., n], with 0 to n - 1 along its last axis.
Tensor positions(const Context& context, const Dims& shape);

/// `pivots`, which are int32 and on the device, packed. Waits for the stream, and throws unless
/// each is from 1 to `rows`.
Tensor checked_pivots(std::string_view op, const Context& context, const Tensor& pivots,
                      int64_t rows);

/// What `checked_pivots` gave, applied to 0 to `rows` - 1.
Tensor swapped_rows(const Context& context, const Tensor& pivots, int64_t rows);

/// The indices of the element that is number `flat` in row-major order.
Dims unravel(int64_t flat, const Dims& shape);

}  // namespace skerry::dense
