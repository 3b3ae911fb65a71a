#pragma once

#include <cstddef>
#include <cstdint>

#include "skerry/runtime/buffer.h"

namespace skerry {

/// Whether some byte is in both. Devices share one address space, so addresses are enough.
inline bool overlap(BufferView<const std::byte> a, BufferView<const std::byte> b) {
  const auto a_begin = reinterpret_cast<uintptr_t>(a.data());
  const auto b_begin = reinterpret_cast<uintptr_t>(b.data());
  return a.size() > 0 && b.size() > 0 && a_begin < b_begin + b.size() &&
         b_begin < a_begin + a.size();
}

}  // namespace skerry
