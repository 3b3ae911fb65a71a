// Device memory and pinned host memory.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <mutex>

#include "runtime/cuda/graph_memory.h"
#include "runtime/pool_ledger.h"
#include "skerry/runtime/allocator.h"

namespace skerry::detail {

/// A stream-ordered CUDA pool of our own, so that its settings leave other libraries alone. On a
/// device without pools each block comes from `cudaMalloc`, and a free waits for its stream.
class CudaPool final : public MemoryPool {
 public:
  explicit CudaPool(const Device& device);

  void* allocate(int64_t bytes, const Stream& stream) override;
  void deallocate(void* data, int64_t bytes, const Stream& stream) noexcept override;

  MemoryStats stats() const override;
  void reset_peak() override;
  void trim() override;
  int64_t cache_limit() const override;
  void set_cache_limit(int64_t bytes) override;
  int64_t memory_limit() const override;
  void set_memory_limit(int64_t bytes) override;

  /// Lets kernels of `peer` use this pool's memory, which peer access alone does not.
  void open_to(const Device& peer);

 private:
  void* allocate_on(int64_t bytes, const Stream& stream);
  void* allocate_for(const Capture& capture, int64_t bytes, const Stream& stream);

  /// Frees in the order of the stream, or after the graph that it is being captured in.
  void free_on(void* data, int64_t bytes, const Stream& stream);
  cudaError_t free_now(void* data, int64_t bytes, const Stream& stream);
  GraphMemory::Block owner_of(void* data, int64_t bytes, const Stream& stream);

  /// Null if there is no room.
  void* try_allocate(int64_t bytes, const Stream& stream);
  std::unique_lock<std::mutex> lock_ledger() const;

  const Device& device_;
  cudaMemPool_t pool_ = nullptr;
  mutable std::mutex mutex_;
  PoolLedger ledger_;
  GraphMemory graphs_;
  int64_t bytes_promised_ = 0;  // To allocations under way, so that two cannot pass the limit.
};

/// Page-locked host memory. Pinning is slow, so a program keeps such buffers and uses them again.
class PinnedAllocator final : public Allocator {
 public:
  explicit PinnedAllocator(const Device& device) : device_(device) {}

  void* allocate(int64_t bytes, const Stream& stream) override;
  void deallocate(void* data, int64_t bytes, const Stream& stream) noexcept override;

 private:
  const Device& device_;
};

}  // namespace skerry::detail
