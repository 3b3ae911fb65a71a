// Memory that a captured graph uses.
//
// CUDA would make an allocation a step of the graph, which could then be launched only once while
// its results live. So blocks come from outside the capture, and are shared between the graph and
// their owner. Within one capture, a block that is freed on its stream is used again.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "runtime/cuda/capture.h"

namespace skerry::detail {

class GraphMemory {
 public:
  /// Its deleter gives the bytes back.
  using Block = std::shared_ptr<void>;

  /// A block that was freed earlier in this capture and wastes at most half its bytes, or null.
  void* reuse(const Capture& capture, int64_t bytes);

  void add(const Capture& capture, Block block, int64_t bytes);

  /// Ends the owner's use of a block, and returns it. Null if no capture allocated `data`.
  Block release(void* data);

 private:
  struct Entry {
    std::weak_ptr<void> block;
    Block lent;  // Null while it is idle.
    int64_t bytes;
    uint64_t capture;
    cudaStream_t stream;
  };

  std::mutex mutex_;
  std::map<void*, Entry> entries_;
};

}  // namespace skerry::detail
