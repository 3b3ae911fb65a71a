// CUB's two-call protocol for temporary storage.
#pragma once

#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

#include "emulator/execution.h"

namespace skerry::emulator {

// With null `storage`, reports the size needed. Otherwise queues `body` and overwrites the storage,
// which must therefore still be alive, and hold nothing else, when the stream gets there.
inline cudaError_t run_with_storage(void* storage, size_t& storage_bytes, size_t items,
                                    cudaStream_t stream, const std::vector<Argument>& arguments,
                                    std::function<void()> body) {
  const size_t needed = 255 + items;  // Grows, so that a size asked for fewer items is refused.
  if (storage == nullptr) {
    storage_bytes = needed;
    return cudaSuccess;
  }
  if (storage_bytes < needed) return cudaErrorInvalidValue;
  if (items == 0) return cudaSuccess;
  if (cudaError_t error =
          enqueue_algorithm(stream, {argument_of(storage)}, [=] { poison(storage, needed); })) {
    return error;
  }
  return enqueue_algorithm(stream, arguments, std::move(body));
}

}  // namespace skerry::emulator
