// The CPU's threads.
#pragma once

#include <cstdint>

#include "skerry/base/api.h"
#include "skerry/base/function.h"

namespace skerry {

inline constexpr int kMaxThreads = 1024;

/// The threads that an op may use: the last `set_num_threads`, else `SKERRY_NUM_THREADS`, else
/// OpenMP's setting. Always 1 in a forked child, where OpenMP's pool would hang.
SKERRY_API int get_num_threads();

/// Sets the thread count of the whole process. No result depends on it.
SKERRY_API void set_num_threads(int count);

/// Cuts [0, n) at the multiples of `grain` and calls `body(begin, end)` for each piece, in
/// parallel. The pieces depend on `n` and `grain` alone, so sums split this way are repeatable.
/// If a call throws, the remaining pieces are dropped and the exception is rethrown here.
SKERRY_API void parallel_for(int64_t n, int64_t grain, FunctionRef<void(int64_t, int64_t)> body);

/// The same on at most `workers` threads. `body(begin, end, worker)` also gets a number below
/// `workers` that no concurrent call shares, with which to pick its scratch memory.
SKERRY_API void parallel_for(int64_t n, int64_t grain, int workers,
                             FunctionRef<void(int64_t, int64_t, int)> body);

}  // namespace skerry
