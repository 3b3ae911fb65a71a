// Queuing kernels that have no CPU twin.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/check.h"
#include "runtime/cuda/calls.h"
#include "skerry/cuda/intrinsics.cuh"
#include "skerry/runtime/context.h"
#include "skerry/runtime/for_range.h"

namespace skerry {

/// Queues `body(i)` for each `i` below `count`. Unlike `for_range`, it takes a `__device__` body.
template <class Body>
void for_each_index(const Context& context, std::string_view name, int64_t count, Body body) {
  if (count > 0) detail::run_on_cuda(context.stream(), {count, name}, body);
}

struct Blocks {
  int64_t count;
  int threads;
  int shared_bytes = 0;
};

template <class Job>
void launch_blocks(const Context& context, std::string_view name, void (*kernel)(Job),
                   const Blocks& blocks, const Job& job) {
  if (blocks.count == 0) return;
  if (blocks.count > INT32_MAX) {
    fail(name, "the work needs {} thread blocks, but the limit is {}", blocks.count, INT32_MAX);
  }
  const detail::CurrentDevice current(context.device());
  detail::check_cuda(
      cuda::launch(kernel, dim3(static_cast<unsigned>(blocks.count)), dim3(blocks.threads),
                   blocks.shared_bytes, detail::cuda_handle(context.stream()), job),
      name);
}

}  // namespace skerry
