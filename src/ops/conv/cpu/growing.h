#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "skerry/runtime/buffer.h"
#include "skerry/runtime/context.h"

namespace skerry::conv {

/// A worker's list whose length is not known beforehand. Unlike `std::vector` it takes warm pages
/// from the context's allocator, and lets a loop write first and decide later what counts.
template <class T>
class alignas(64) GrowingList {
 public:
  /// Makes room for `more` elements after the last, and returns where they go.
  T* room_for(const Context& context, int64_t more) {
    if (size + more > buffer_.size()) {
      Buffer<T> larger(context, std::max({size + more, 2 * buffer_.size(), kLeastRoom}));
      std::copy_n(buffer_.data(), size, larger.data());
      buffer_ = std::move(larger);
    }
    return buffer_.data() + size;
  }

  const T* data() const { return buffer_.data(); }

  int64_t size = 0;

 private:
  static constexpr int64_t kLeastRoom = 65536;

  Buffer<T> buffer_;
};

}  // namespace skerry::conv
