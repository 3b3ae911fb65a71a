// A pattern's entries on a GPU, by position (see `EntryOrder`).
#pragma once

#include <cstdint>
#include <string_view>

#include "ops/attention/gpu_plan.h"
#include "skerry/runtime/buffer.h"

namespace skerry::attention::gpu {

inline constexpr std::string_view kPlanOp = "plan a pattern";

struct Entries {
  bool are_ranges = false;
  Buffer<int64_t> row_starts = {};
  Buffer<int32_t> columns = {};  ///< By position. Of ranges, each row's first.
  Buffer<int32_t> numbers = {};  ///< By position. Empty if they go in order.
};

/// What kernels find in the indices. Both start as 0.
struct IndexFlags {
  uint32_t is_wrong;
  uint32_t is_shuffled;
};

/// Only queues. A wrong index is replaced by one that is safe to plan with.
Entries sort_entries(const Context& context, const PatternShape& shape,
                     const PatternIndices& indices, IndexFlags* flags);

/// The work that made `entries` must be done.
Runs download(const Entries& entries);

}  // namespace skerry::attention::gpu
