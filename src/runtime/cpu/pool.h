// The CPU's caching, stream-ordered allocator.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <tuple>

#include "base/fork.h"
#include "base/spin_lock.h"
#include "runtime/pool_ledger.h"
#include "skerry/runtime/allocator.h"

namespace skerry::detail {

/// Sizes are rounded up to one of four steps per power of two, and each such class has a list of
/// idle blocks. A block that is freed on a busy stream is that stream's alone to reuse until the
/// stream has passed the free.
class CpuPool final : public MemoryPool {
 public:
  /// `capacity` is the machine's memory.
  CpuPool(const Device& device, int64_t capacity);

  void* allocate(int64_t bytes, const Stream& stream) override;
  void deallocate(void* data, int64_t bytes, const Stream& stream) noexcept override;

  MemoryStats stats() const override;
  void reset_peak() override;
  void trim() override;
  int64_t cache_limit() const override;
  void set_cache_limit(int64_t bytes) override;
  int64_t memory_limit() const override;
  void set_memory_limit(int64_t bytes) override;

 private:
  /// An idle block holds the address of the next one in its first bytes.
  struct IdleList {
    void* first = nullptr;
    int64_t last_use = 0;
  };

  /// The stream's number, the size class, and a number for the free.
  using PendingKey = std::tuple<uint64_t, int, uint64_t>;

  static constexpr int kClasses = 4 * 64;

  void free_in_stream_order(void* data, int size_class, const Stream& stream);

  // These need the lock.
  void* take_pending(int size_class, const Stream& stream);
  void* take_idle(int size_class);
  void* take_fresh(int size_class);
  void make_idle(void* data, int size_class);
  void shrink_cache(int64_t limit);

  const Device& device_;
  const int64_t capacity_;
  mutable ForkSafe<SpinLock> mutex_;
  PoolLedger ledger_;
  std::array<IdleList, kClasses> idle_{};
  int64_t idle_bytes_ = 0;
  std::map<PendingKey, void*> pending_;
  uint64_t pending_frees_ = 0;
};

}  // namespace skerry::detail
