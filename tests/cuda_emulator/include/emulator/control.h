// What a test can do to the emulator that it cannot do to a GPU.
#pragma once

#include <cstdint>

#include "emulator/runtime_types.h"

namespace skerry::emulator {

// Restarts the sequence that orders threads, blocks and streams. Overrides SKERRY_EMULATOR_SEED.
void set_seed(uint64_t seed);

// Queues a fault, as of a kernel. Once it has run, queued work is dropped, callbacks receive
// `error`, and every call that needs a device returns it.
cudaError_t inject_sticky_fault(cudaStream_t stream, cudaError_t error = cudaErrorIllegalAddress);

// Drops the work queued behind a fault and lifts it, so that the next test can run.
void clear_sticky_fault();

// The next device, pool or pinned allocation returns cudaErrorMemoryAllocation.
void fail_next_allocation();

// From now on the devices say that they have no stream-ordered pools.
void withdraw_memory_pools();

struct Counts {
  int64_t launches = 0;  // Of kernels and of graphs. Those that are captured do not count.
  int64_t waits = 0;     // Calls that blocked the host for work that had not run.
};

// Since the last call.
Counts take_counts();

}  // namespace skerry::emulator
