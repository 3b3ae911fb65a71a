#pragma once

#include <cstddef>
#include <cstdint>

#include "skerry/runtime/buffer.h"
#include "skerry/runtime/context.h"

namespace skerry::detail {

/// Scratch for one call of a CUDA library. Each call has its own, in the order of its stream, so
/// that streams can share a handle or a plan.
class Workspace {
 public:
  Workspace(const Context& context, size_t bytes)
      : buffer_(context, bytes == 0 ? 0 : static_cast<int64_t>(bytes + kLibraryAlignment)) {}

  void* data() {
    return buffer_.data() + -reinterpret_cast<uintptr_t>(buffer_.data()) % kLibraryAlignment;
  }

 private:
  static constexpr size_t kLibraryAlignment = 256;  // More than an `Allocator` promises.

  Buffer<std::byte> buffer_;
};

}  // namespace skerry::detail
