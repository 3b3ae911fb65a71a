#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector>

#include "emulator/cub_storage.h"

namespace cub {

// Stable, ascending, on bits [begin_bit, end_bit) of integer keys. It never sorts in place.
struct DeviceRadixSort {
  template <class Key, class Value, class Count>
  static cudaError_t SortPairs(void* storage, size_t& storage_bytes, const Key* keys_in,
                               Key* keys_out, const Value* values_in, Value* values_out,
                               Count count, int begin_bit = 0, int end_bit = sizeof(Key) * 8,
                               cudaStream_t stream = nullptr) {
    const auto items = static_cast<size_t>(count);
    if (begin_bit < 0 || end_bit < begin_bit || end_bit > static_cast<int>(sizeof(Key) * 8)) {
      return cudaErrorInvalidValue;
    }
    if (storage != nullptr &&
        (overlap(keys_in, keys_out, items) || overlap(values_in, values_out, items))) {
      return cudaErrorInvalidValue;
    }
    const auto sort = [=] {
      std::vector<std::pair<uint64_t, size_t>> order(items);
      for (size_t i = 0; i < items; ++i) order[i] = {digits(keys_in[i], begin_bit, end_bit), i};
      std::sort(order.begin(), order.end());
      for (size_t i = 0; i < items; ++i) {
        keys_out[i] = keys_in[order[i].second];
        if constexpr (!std::is_same_v<Value, NoValue>) values_out[i] = values_in[order[i].second];
      }
    };
    using skerry::emulator::argument_of;
    return skerry::emulator::run_with_storage(storage, storage_bytes, items, stream,
                                              {argument_of(keys_in), argument_of(keys_out),
                                               argument_of(values_in), argument_of(values_out)},
                                              sort);
  }

  template <class Key, class Count>
  static cudaError_t SortKeys(void* storage, size_t& storage_bytes, const Key* keys_in,
                              Key* keys_out, Count count, int begin_bit = 0,
                              int end_bit = sizeof(Key) * 8, cudaStream_t stream = nullptr) {
    return SortPairs<Key, NoValue>(storage, storage_bytes, keys_in, keys_out, nullptr, nullptr,
                                   count, begin_bit, end_bit, stream);
  }

 private:
  struct NoValue {};

  template <class T>
  static bool overlap(const T* a, const T* b, size_t items) {
    return a != nullptr && b != nullptr && a < b + items && b < a + items;
  }

  template <class Key>
  static uint64_t digits(Key key, int begin_bit, int end_bit) {
    static_assert(std::is_integral_v<Key>, "the emulator sorts integer keys only");
    if (begin_bit == end_bit) return 0;
    uint64_t bits = static_cast<std::make_unsigned_t<Key>>(key);
    if (std::is_signed_v<Key>) bits ^= uint64_t{1} << (sizeof(Key) * 8 - 1);
    return bits << (64 - end_bit) >> (64 - end_bit + begin_bit);
  }
};

}  // namespace cub
