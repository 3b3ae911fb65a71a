// The counting and the limits that the pools of all platforms share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "base/check.h"
#include "skerry/runtime/allocator.h"

namespace skerry::detail {

/// The arguments of a pool's `allocate`.
inline void check_allocation(const Device& device, int64_t bytes, const Stream& stream) {
  if (bytes <= 0) fail("allocate", "bytes must be positive, got {}", bytes);
  if (stream.device() != device) {
    fail("allocate", "stream must be on {}, got '{}' on {}", device.name(), stream.name(),
         stream.device().name());
  }
}

/// Not thread-safe: its pool's lock guards it.
struct PoolLedger {
  bool fits(int64_t bytes) const { return bytes <= memory_limit - stats.bytes_in_use; }

  void add(int64_t bytes) {
    stats.bytes_in_use += bytes;
    stats.peak_bytes_in_use = std::max(stats.peak_bytes_in_use, stats.bytes_in_use);
    ++stats.allocations;
  }

  void remove(int64_t bytes) { stats.bytes_in_use -= bytes; }

  [[noreturn]] void throw_out_of_memory(std::string_view device, int64_t bytes) const {
    fail<MemoryError>("allocate", "{} has no room for {} bytes ({} in use, limit {})", device,
                      bytes, stats.bytes_in_use, memory_limit);
  }

  static int64_t checked_limit(std::string_view op, int64_t bytes) {
    if (bytes < 0) fail(op, "bytes must not be negative, got {}", bytes);
    return bytes;
  }

  MemoryStats stats;
  int64_t memory_limit = 0;
  int64_t cache_limit = 0;
};

}  // namespace skerry::detail
