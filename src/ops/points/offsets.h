// The offsets that cut rows into batch items or segments.
#pragma once

#include <optional>
#include <string_view>

#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry::points {

/// On the host. Throws unless they ascend from 0 or more to at most `rows`.
Dims read_offsets(std::string_view op, std::string_view name, const Context& context,
                  const Tensor& offsets, int64_t rows);

/// The same for batch items, which hold every row. The leading 0 may be absent.
Dims read_item_offsets(std::string_view op, std::string_view name, const Context& context,
                       const std::optional<Tensor>& offsets, int64_t rows);

}  // namespace skerry::points
