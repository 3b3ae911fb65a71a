// One loop body for both platforms.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "skerry/base/api.h"
#include "skerry/runtime/operation.h"
#include "skerry/runtime/parallel.h"
#include "skerry/runtime/stream.h"

// Two namespaces, so that the linker never takes a host compiler's instance for nvcc's.
#ifdef SKERRY_DEVICE_CODE
#include "skerry/cuda/intrinsics.cuh"
#define SKERRY_COMPILED_FOR with_device_code
#else
#define SKERRY_COMPILED_FOR host_only
#endif

namespace skerry {

/// The indices [0, size), and how to run them.
struct Range {
  /// Enough cheap iterations to pay for waking a thread.
  static constexpr int64_t kDefaultGrain = 32768;

  /// `label` names the loop in errors and diagnostics. A CPU thread takes `piece` indices at a
  /// time, so give a small one for a costly body.
  Range(int64_t count, std::string_view label = "for_range", int64_t piece = kDefaultGrain)
      : size(count), name(label), grain(piece) {}

  int64_t size;
  std::string_view name;
  int64_t grain;
};

namespace detail {

[[noreturn]] SKERRY_API void throw_bad_range(const Range& range);
[[noreturn]] SKERRY_API void throw_no_device_code(std::string_view op);

// By value, so that the compiler knows that the body's stores leave these alone, and vectorises.
template <class Body, class... Args>
void run_indices(int64_t begin, int64_t end, Body body, Args... args) {
  for (int64_t i = begin; i < end; ++i) body(i, args...);
}

template <class Body, class... Args>
void run_on_cpu(const Stream& stream, int64_t size, int64_t grain, Body body, Args... args) {
  const auto run = [=] {
    parallel_for(size, grain,
                 [&](int64_t begin, int64_t end) { run_indices(begin, end, body, args...); });
  };
  if (stream.is_inline()) {
    run();
  } else {
    enqueue(stream, run);
  }
}

#ifdef SKERRY_DEVICE_CODE
template <class Body, class... Args>
__global__ void for_range_kernel(int64_t size, Body body, Args... args) {
  // Unsigned, so that the step past the last index cannot overflow.
  const uint64_t step = uint64_t{gridDim.x} * blockDim.x;
  for (uint64_t i = uint64_t{blockIdx.x} * blockDim.x + threadIdx.x;
       i < static_cast<uint64_t>(size); i += step) {
    body(static_cast<int64_t>(i), args...);
  }
}

template <class Body, class... Args>
void run_on_cuda(const Stream& stream, const Range& range, Body body, Args... args) {
  constexpr int64_t kThreads = 256;
  constexpr int64_t kBlocksPerCore = 32;  // Several waves, so that the last one matters little.
  const int64_t blocks = std::min((range.size - 1) / kThreads + 1,
                                  kBlocksPerCore * stream.device().description().cores);
  const CurrentDevice current(stream.device());
  check_cuda(cuda::launch(for_range_kernel<Body, Args...>, dim3(static_cast<unsigned>(blocks)),
                          dim3(kThreads), 0, static_cast<cudaStream_t>(stream.native()), range.size,
                          body, args...),
             range.name);
}
#endif

inline namespace SKERRY_COMPILED_FOR {

// Out of line and by value, so that a small inline loop pays for none of this.
template <class Body, class... Args>
[[gnu::noinline]] void queue_range(const Stream& stream, Range range, Body body, Args... args) {
  if (range.size < 0 || range.grain < 1) throw_bad_range(range);
  if (range.size == 0) return;
  const std::array<Access, sizeof...(Args)> accesses{declare_argument(stream, range.name, args)...};
  const Operation operation(stream, range.name, accesses);
  if (stream.device().type() == DeviceType::kCpu) {
    run_on_cpu(stream, range.size, range.grain, body, lower_argument(args)...);
  } else {
#ifdef SKERRY_DEVICE_CODE
    run_on_cuda(stream, range, body, lower_argument(args)...);
#else
    throw_no_device_code(range.name);
#endif
  }
}

}  // namespace SKERRY_COMPILED_FOR
}  // namespace detail

inline namespace SKERRY_COMPILED_FOR {

/// Queues `body(i, args...)` for each `i` of `range`, in no particular order.
///
/// A `BufferView` among `args` reaches the body as a pointer. It is checked against the stream's
/// device and seen by the race check, which pointers captured by the body are not.
///
/// To run on CUDA, mark the body `SKERRY_HOST_DEVICE` and compile the file with nvcc. nvcc calls a
/// lambda through a pointer on the CPU, so a functor is faster there.
template <class Body, class... Args>
void for_range(const Stream& stream, const Range& range, Body body, const Args&... args) {
  if (stream.is_inline() && range.size > 0 && range.size <= range.grain && !detail::diagnosing() &&
      (detail::is_local_argument(stream, args) && ...)) [[likely]] {
    detail::run_indices(0, range.size, body, detail::lower_argument(args)...);
  } else {
    detail::queue_range(stream, range, body, args...);
  }
}

}  // namespace SKERRY_COMPILED_FOR
}  // namespace skerry

#undef SKERRY_COMPILED_FOR
