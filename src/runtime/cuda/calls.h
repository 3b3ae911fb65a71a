// When CUDA may be called. Every call is made under a `CurrentDevice`, which refuses the two cases
// in which it may not: in a forked child, and inside a host callback.
#pragma once

#include <cuda_runtime_api.h>

#include <string>
#include <string_view>

#include "skerry/runtime/operation.h"
#include "skerry/runtime/stream.h"

namespace skerry::detail {

inline constexpr std::string_view kCudaAfterFork =
    "CUDA cannot be used after fork; start the process with exec or spawn";

inline cudaStream_t cuda_handle(const Stream& stream) {
  return static_cast<cudaStream_t>(stream.native());
}

/// CUDA's description of `status`, and its name.
std::string describe_cuda_error(cudaError_t status);

/// Throws `DeviceError` where this thread may not call CUDA.
void check_cuda_allowed(std::string_view op);

/// Whether `status` is `expected`. If so it is cleared, or the caller's own checks would find it.
bool absorb_cuda_error(cudaError_t status, cudaError_t expected);

/// Marks this thread as being inside a host callback while it lives.
class InsideCudaCallback {
 public:
  InsideCudaCallback();
  InsideCudaCallback(const InsideCudaCallback&) = delete;
  InsideCudaCallback& operator=(const InsideCudaCallback&) = delete;
  ~InsideCudaCallback();

  static bool is_now();
};

}  // namespace skerry::detail
