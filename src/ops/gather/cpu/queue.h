#pragma once

#include <cstdint>

#include "ops/gather/work.h"
#include "skerry/runtime/context.h"
#include "skerry/runtime/operation.h"
#include "skerry/runtime/parallel.h"

namespace skerry::gather {

/// Queues `kernel(job, begin, end)` for the items of `work`, in parallel.
template <class Job>
void queue_items(const Context& context, const Work& work, const Job& job,
                 void (*kernel)(const Job&, int64_t, int64_t)) {
  detail::enqueue(context.stream(), [kernel, job, items = work.items, grain = work.grain()] {
    parallel_for(items, grain, [&](int64_t begin, int64_t end) { kernel(job, begin, end); });
  });
}

}  // namespace skerry::gather
