// From counts to the places of what was counted.
#pragma once

#include <cstdint>
#include <string_view>

#include "skerry/runtime/buffer.h"
#include "skerry/runtime/context.h"

namespace skerry::conv {

/// `size` zeros, and one more for their total. Throws if that is too many to scan.
Buffer<int32_t> new_counts(const Context& context, std::string_view op, int64_t size);

/// Replaces each count by the sum of those before it, and returns their total, which is known not
/// to pass `bound`. Throws if it reaches `kMaxRows`. Waits, unless the counts are of
/// padded sites: then it returns `bound`.
int64_t scan_counts(const Context& context, std::string_view op, Buffer<int32_t>& counts,
                    int64_t bound, bool is_padded = false);

}  // namespace skerry::conv
