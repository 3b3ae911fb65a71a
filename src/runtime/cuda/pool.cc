#include "runtime/cuda/pool.h"

#include <exception>
#include <memory>

#include "base/check.h"
#include "base/fork.h"
#include "runtime/cuda/calls.h"
#include "runtime/cuda/cleanup.h"

namespace skerry::detail {

CudaPool::CudaPool(const Device& device) : device_(device) {
  // Everything is kept by default: the driver takes idle memory back when the process needs it.
  ledger_.memory_limit = ledger_.cache_limit = device.description().memory_bytes;
  const CurrentDevice current(device);
  int supported = 0;
  check_cuda(cudaDeviceGetAttribute(&supported, cudaDevAttrMemoryPoolsSupported, device.ordinal()),
             "Device.pool");
  if (supported == 0) return;
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = device.ordinal();
  check_cuda(cudaMemPoolCreate(&pool_, &properties), "Device.pool");
  set_cache_limit(ledger_.cache_limit);
}

std::unique_lock<std::mutex> CudaPool::lock_ledger() const {
  if (is_forked_child()) fail<DeviceError>(device_.name(), "{}", kCudaAfterFork);
  return std::unique_lock(mutex_);
}

void* CudaPool::allocate(int64_t bytes, const Stream& stream) {
  check_allocation(device_, bytes, stream);
  check_cuda_allowed("allocate");
  poll_cleanup();
  const auto capture = Capture::of(device_, cuda_handle(stream));
  return capture ? allocate_for(*capture, bytes, stream) : allocate_on(bytes, stream);
}

void* CudaPool::allocate_for(const Capture& capture, int64_t bytes, const Stream& stream) {
  if (void* data = graphs_.reuse(capture, bytes)) return data;
  const Stream outside(stream.device());
  void* data = allocate_on(bytes, outside);
  outside.synchronize();
  graphs_.add(capture, owner_of(data, bytes, stream), bytes);
  return data;
}

GraphMemory::Block CudaPool::owner_of(void* data, int64_t bytes, const Stream& stream) {
  return {data, [this, bytes, stream](void* block) { free_on(block, bytes, stream); }};
}

void* CudaPool::allocate_on(int64_t bytes, const Stream& stream) {
  if (void* data = try_allocate(bytes, stream)) return data;
  trim();
  if (void* data = try_allocate(bytes, stream)) return data;
  const auto lock = lock_ledger();
  ledger_.throw_out_of_memory(device_.name(), bytes);
}

void* CudaPool::try_allocate(int64_t bytes, const Stream& stream) {
  const CurrentDevice current(device_);
  const BesideCapture beside;
  auto lock = lock_ledger();
  if (bytes > device_.description().memory_bytes || !ledger_.fits(bytes + bytes_promised_)) {
    return nullptr;
  }
  bytes_promised_ += bytes;
  lock.unlock();  // The driver may wait for a callback, and that may be freeing a buffer.
  void* data = nullptr;
  const cudaError_t status = pool_ != nullptr
                                 ? cudaMallocFromPoolAsync(&data, bytes, pool_, cuda_handle(stream))
                                 : cudaMalloc(&data, bytes);
  lock.lock();
  bytes_promised_ -= bytes;
  if (status == cudaSuccess) ledger_.add(bytes);
  lock.unlock();
  if (absorb_cuda_error(status, cudaErrorMemoryAllocation)) return nullptr;
  check_cuda(status, "allocate");
  return data;
}

void CudaPool::deallocate(void* data, int64_t bytes, const Stream& stream) noexcept {
  if (is_forked_child()) return;
  // A graph's block is freed by whichever of its owners goes last.
  if (graphs_.release(data) == nullptr) free_on(data, bytes, stream);
}

void CudaPool::free_on(void* data, int64_t bytes, const Stream& stream) {
  release_on(device_, [this, data, bytes, stream] {
    if (const auto capture = Capture::of(device_, cuda_handle(stream))) {
      // A capture that has failed can hold nothing, and its stream can free nothing.
      if (capture->graph == nullptr) return free_now(data, bytes, device_.default_stream());
      capture->retain(owner_of(data, bytes, stream));
      return cudaSuccess;
    }
    return free_now(data, bytes, stream);
  });
}

cudaError_t CudaPool::free_now(void* data, int64_t bytes, const Stream& stream) {
  {
    const std::lock_guard lock(mutex_);
    ledger_.remove(bytes);
  }
  if (pool_ != nullptr) return cudaFreeAsync(data, cuda_handle(stream));
  const cudaError_t status = cudaStreamSynchronize(cuda_handle(stream));
  return status != cudaSuccess ? status : cudaFree(data);
}

MemoryStats CudaPool::stats() const {
  uint64_t reserved = 0;
  if (pool_ != nullptr) {
    const CurrentDevice current(device_);
    check_cuda(cudaMemPoolGetAttribute(pool_, cudaMemPoolAttrReservedMemCurrent, &reserved),
               "MemoryPool.stats");
  }
  const auto lock = lock_ledger();
  MemoryStats stats = ledger_.stats;
  stats.bytes_reserved = pool_ != nullptr ? static_cast<int64_t>(reserved) : stats.bytes_in_use;
  return stats;
}

void CudaPool::reset_peak() {
  const auto lock = lock_ledger();
  ledger_.stats.peak_bytes_in_use = ledger_.stats.bytes_in_use;
}

void CudaPool::trim() {
  check_cuda_allowed("MemoryPool.trim");
  poll_cleanup();
  if (pool_ == nullptr) return;
  const CurrentDevice current(device_);
  const BesideCapture beside;
  check_cuda(cudaMemPoolTrimTo(pool_, 0), "MemoryPool.trim");
}

int64_t CudaPool::cache_limit() const {
  const auto lock = lock_ledger();
  return ledger_.cache_limit;
}

// CUDA's threshold counts the memory in use too, so less than this may stay idle, but never more.
void CudaPool::set_cache_limit(int64_t bytes) {
  constexpr std::string_view kOp = "set_cache_limit";
  uint64_t threshold = PoolLedger::checked_limit(kOp, bytes);
  if (pool_ != nullptr) {
    const CurrentDevice current(device_);
    check_cuda(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &threshold), kOp);
    check_cuda(cudaMemPoolTrimTo(pool_, threshold), kOp);
  }
  const auto lock = lock_ledger();
  ledger_.cache_limit = bytes;
}

int64_t CudaPool::memory_limit() const {
  const auto lock = lock_ledger();
  return ledger_.memory_limit;
}

void CudaPool::set_memory_limit(int64_t bytes) {
  const auto lock = lock_ledger();
  ledger_.memory_limit = PoolLedger::checked_limit("set_memory_limit", bytes);
}

void CudaPool::open_to(const Device& peer) {
  if (pool_ == nullptr) return;
  const CurrentDevice current(device_);
  cudaMemAccessDesc access{};
  access.location.type = cudaMemLocationTypeDevice;
  access.location.id = peer.ordinal();
  access.flags = cudaMemAccessFlagsProtReadWrite;
  check_cuda(cudaMemPoolSetAccess(pool_, &access, 1), "enable_peer_access");
}

void* PinnedAllocator::allocate(int64_t bytes, const Stream& /*stream*/) {
  if (bytes <= 0) fail("allocate", "bytes must be positive, got {}", bytes);
  const CurrentDevice current(device_);
  void* data = nullptr;
  if (bytes <= cpu().description().memory_bytes) {
    const cudaError_t status = cudaHostAlloc(&data, bytes, cudaHostAllocPortable);
    if (status == cudaSuccess) return data;
    if (!absorb_cuda_error(status, cudaErrorMemoryAllocation)) check_cuda(status, "allocate");
  }
  fail<MemoryError>("allocate", "there is no room to pin {} bytes for {}", bytes, device_.name());
}

void PinnedAllocator::deallocate(void* data, int64_t /*bytes*/, const Stream& stream) noexcept {
  const auto unpin = [&device = device_](void* block) {
    release_on(device, [block] { return cudaFreeHost(block); });
  };
  try {
    stream.keep_alive(std::shared_ptr<void>(data, unpin));
  } catch (...) {
    defer_error(stream.impl().id, std::current_exception());
  }
}

}  // namespace skerry::detail
