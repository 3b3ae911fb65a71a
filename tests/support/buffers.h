// Moving test data to and from any device.
#pragma once

#include <numeric>
#include <type_traits>
#include <vector>

#include "skerry/runtime/buffer.h"
#include "skerry/runtime/transfer.h"

namespace skerry::testing {

/// first, first + 1, and so on.
template <class T = int>
std::vector<T> counting(int64_t size, T first = 0) {
  std::vector<T> values(size);
  std::iota(values.begin(), values.end(), first);
  return values;
}

template <class T>
Buffer<T> upload(const Stream& stream, const std::vector<T>& values) {
  Buffer<T> buffer(stream, std::ssize(values));
  copy(stream, values, buffer);
  return buffer;
}

/// Takes a `Buffer` or a `BufferView`.
template <class Memory>
auto download(const Stream& stream, const Memory& memory) {
  std::vector<std::remove_cvref_t<decltype(*memory.data())>> values(memory.size());
  copy(stream, memory, values);
  return values;
}

}  // namespace skerry::testing
