// Stream-ordered allocation.
#pragma once

#include <cstdint>

#include "skerry/base/api.h"
#include "skerry/runtime/stream.h"

namespace skerry {

/// Every allocator returns addresses that are multiples of this: a cache line, and a full vector.
inline constexpr int64_t kAlignment = 64;

/// A source of memory, which any thread may call. A block may be used by work that is ordered
/// after `allocate` and before `deallocate` on the stream given to them.
class SKERRY_API Allocator {
 public:
  virtual ~Allocator() = default;

  /// `bytes` is positive. Throws `MemoryError` on failure.
  virtual void* allocate(int64_t bytes, const Stream& stream) = 0;

  /// Takes the arguments and the result of an `allocate`.
  virtual void deallocate(void* data, int64_t bytes, const Stream& stream) noexcept = 0;
};

struct MemoryStats {
  int64_t bytes_in_use = 0;       ///< Asked for, and not yet given back.
  int64_t peak_bytes_in_use = 0;  ///< Since the start, or the last `reset_peak`.
  int64_t bytes_reserved = 0;     ///< Held from the system, in use or cached.
  int64_t allocations = 0;        ///< Successful calls of `allocate`.
};

/// A device's own allocator. It caches freed blocks, since touching fresh pages costs as much as a
/// narrow layer does.
class SKERRY_API MemoryPool : public Allocator {
 public:
  virtual MemoryStats stats() const = 0;
  virtual void reset_peak() = 0;

  /// Gives idle blocks back to the system.
  virtual void trim() = 0;

  /// The most idle memory that the pool keeps.
  virtual int64_t cache_limit() const = 0;
  virtual void set_cache_limit(int64_t bytes) = 0;

  /// The most memory in use at once. An allocation past it throws `MemoryError`.
  virtual int64_t memory_limit() const = 0;
  virtual void set_memory_limit(int64_t bytes) = 0;
};

}  // namespace skerry
