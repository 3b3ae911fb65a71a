// Runtime calls: device and pinned memory, copies and fills.
#include <cstdlib>
#include <cstring>
#include <utility>
#include <vector>

#include "cuda_runtime_api.h"
#include "emulator/execution.h"
#include "runtime.h"

using namespace skerry::emulator;

namespace {

// One end of a copy, as it was when the copy was queued.
struct CopyEnd {
  enum class Space { kPageable, kPinned, kDevice };

  const void* address = nullptr;
  Space space = Space::kPageable;
  int device = cudaInvalidDeviceId;
  bool in_bounds = false;
  std::shared_ptr<Allocation> allocation = nullptr;

  bool on_device() const { return space == Space::kDevice; }
};

CopyEnd locate(const Runtime& runtime, const void* address, size_t bytes) {
  if (const auto allocation = runtime.memory.find(address)) {
    const bool in_bounds = !allocation->released && !allocation->free &&
                           lies_within(address, bytes, allocation->begin, allocation->bytes);
    return {address, CopyEnd::Space::kDevice, allocation->device, in_bounds, allocation};
  }
  if (const auto range = runtime.symbols.find(address)) {
    return {address, CopyEnd::Space::kDevice, host_thread().device,
            lies_within(address, bytes, range->begin, range->bytes)};
  }
  if (const auto range = runtime.pinned.find(address)) {
    return {address, CopyEnd::Space::kPinned, range->device,
            lies_within(address, bytes, range->begin, range->bytes)};
  }
  return {address, CopyEnd::Space::kPageable, cudaInvalidDeviceId, address != nullptr};
}

// Called when the copy runs.
void open_end(Runtime& runtime, const CopyEnd& end, const Moment& moment) {
  if (end.space == CopyEnd::Space::kPinned && !runtime.pinned.find(end.address)) {
    die("pinned memory was freed or unregistered before a copy that uses it had run");
  }
  if (end.allocation == nullptr) return;
  if (!end.allocation->valid_at(moment)) {
    die("a copy or fill is not ordered between the allocation and the free of its memory");
  }
  runtime.memory.set_accessible(*end.allocation, true);
}

cudaError_t enqueue_copy(Runtime& runtime, Stream& stream, const CopyEnd& to, const CopyEnd& from,
                         size_t bytes) {
  if (!to.in_bounds || !from.in_bounds) return cudaErrorInvalidValue;
  if (lies_within(to.address, 1, from.address, bytes) ||
      lies_within(from.address, 1, to.address, bytes)) {
    die("a copy's ranges overlap");
  }
  if (stream.capture &&
      (to.space == CopyEnd::Space::kPageable || from.space == CopyEnd::Space::kPageable)) {
    die("a captured copy would use pageable memory at each launch");
  }
  const bool blocks =
      !to.on_device() && (to.space == CopyEnd::Space::kPageable || !from.on_device());
  std::vector<std::byte> staged;
  if (from.space == CopyEnd::Space::kPageable && !blocks) {
    staged.resize(bytes);
    std::memcpy(staged.data(), from.address, bytes);
  }
  const Moment queued = runtime.queue.enqueue(
      stream, OperationKind::kDeviceWork,
      [&runtime, to, from, bytes, staged = std::move(staged)](const Moment& moment) {
        open_end(runtime, to, moment);
        open_end(runtime, from, moment);
        std::memcpy(const_cast<void*>(to.address), staged.empty() ? from.address : staged.data(),
                    bytes);
      });
  if (blocks) runtime.wait_for(queued.past);
  return runtime.queue.fault();
}

cudaError_t unpin(Runtime& runtime, void* pointer, bool owned) {
  if (cudaError_t error = runtime.check_beside_captures()) return error;
  const auto range = runtime.pinned.find(pointer);
  if (!range || range->begin != pointer || range->owned != owned) {
    return owned ? cudaErrorInvalidValue : cudaErrorHostMemoryNotRegistered;
  }
  runtime.pinned.erase(*range);
  if (owned) std::free(pointer);
  return cudaSuccess;
}

}  // namespace

cudaError_t cudaMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  return device_call([&](Runtime& runtime) {
    if (cudaError_t error = store(total_bytes, kDeviceBytes)) return error;
    return store(free_bytes, kDeviceBytes - runtime.devices[host_thread().device].used_bytes);
  });
}

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  return device_call([&](Runtime& runtime) {
    if (cudaError_t error = store(pointer, nullptr); error || bytes == 0) return error;
    if (cudaError_t error = runtime.check_beside_captures()) return error;
    const int device = host_thread().device;
    if (std::exchange(runtime.fail_next_allocation, false) || bytes > kDeviceBytes ||
        !runtime.reserve(device, footprint(bytes))) {
      return cudaErrorMemoryAllocation;
    }
    return store(pointer, runtime.memory.allocate(device, bytes)->begin);
  });
}

cudaError_t cudaFree(void* pointer) {
  return device_call([&](Runtime& runtime) {
    if (pointer == nullptr) return cudaSuccess;
    const auto allocation = runtime.memory.find(pointer);
    if (allocation == nullptr || allocation->begin != pointer) return cudaErrorInvalidValue;
    if (cudaError_t error = runtime.check_beside_captures()) return error;
    // It waits for the users of ordinary memory, but not for those of pool memory.
    if (allocation->pool == nullptr) {
      runtime.wait_for(runtime.queue.work_on_device(allocation->device));
    }
    if (allocation->released || allocation->free) return cudaErrorInvalidValue;
    runtime.uncount(*allocation);
    runtime.memory.release(allocation);
    return runtime.queue.fault();
  });
}

cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned /*flags*/) {
  return device_call([&](Runtime& runtime) {
    if (cudaError_t error = store(pointer, nullptr); error || bytes == 0) return error;
    if (cudaError_t error = runtime.check_beside_captures()) return error;
    // The cap keeps absurd sizes from ASan's allocator, which would end the process.
    if (std::exchange(runtime.fail_next_allocation, false) || bytes > 4 * kDeviceBytes ||
        posix_memalign(pointer, 256, bytes) != 0) {
      return cudaErrorMemoryAllocation;
    }
    poison(*pointer, bytes);
    runtime.pinned.insert({static_cast<std::byte*>(*pointer), bytes, host_thread().device, true});
    return cudaSuccess;
  });
}

cudaError_t cudaFreeHost(void* pointer) {
  return device_call([&](Runtime& runtime) {
    return pointer == nullptr ? cudaSuccess : unpin(runtime, pointer, /*owned=*/true);
  });
}

cudaError_t cudaHostRegister(void* pointer, size_t bytes, unsigned /*flags*/) {
  return device_call([&](Runtime& runtime) {
    if (pointer == nullptr || bytes == 0 || locate(runtime, pointer, bytes).on_device()) {
      return cudaErrorInvalidValue;
    }
    const RangeSet::Range range{static_cast<std::byte*>(pointer), bytes, host_thread().device,
                                false};
    return runtime.pinned.insert(range) ? cudaSuccess : cudaErrorHostMemoryAlreadyRegistered;
  });
}

cudaError_t cudaHostUnregister(void* pointer) {
  return device_call([&](Runtime& runtime) { return unpin(runtime, pointer, /*owned=*/false); });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  return device_call([&](Runtime& runtime) {
    const CopyEnd end = locate(runtime, pointer, 1);
    void* address = const_cast<void*>(pointer);
    cudaPointerAttributes result{cudaMemoryTypeUnregistered, cudaInvalidDeviceId, nullptr, address};
    if (end.in_bounds && end.on_device()) {
      result = {cudaMemoryTypeDevice, end.device, address, nullptr};
    } else if (end.space == CopyEnd::Space::kPinned) {
      result = {cudaMemoryTypeHost, end.device, address, address};
    }
    return store(attributes, result);
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return stream_call(stream, [&](Runtime& runtime, Stream& target) {
    if (kind < cudaMemcpyHostToHost || kind > cudaMemcpyDefault) {
      return cudaErrorInvalidMemcpyDirection;
    }
    if (bytes == 0) return cudaSuccess;
    const CopyEnd to_end = locate(runtime, to, bytes);
    const CopyEnd from_end = locate(runtime, from, bytes);
    const bool to_device = kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice;
    const bool from_device = kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice;
    if (kind != cudaMemcpyDefault &&
        (to_device != to_end.on_device() || from_device != from_end.on_device())) {
      return cudaErrorInvalidValue;
    }
    return enqueue_copy(runtime, target, to_end, from_end, bytes);
  });
}

cudaError_t cudaMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device,
                                size_t bytes, cudaStream_t stream) {
  return stream_call(stream, [&](Runtime& runtime, Stream& target) {
    if (!is_device(to_device) || !is_device(from_device)) return cudaErrorInvalidDevice;
    if (bytes == 0) return cudaSuccess;
    const CopyEnd to_end = locate(runtime, to, bytes);
    const CopyEnd from_end = locate(runtime, from, bytes);
    if (!to_end.on_device() || to_end.device != to_device || !from_end.on_device() ||
        from_end.device != from_device) {
      return cudaErrorInvalidValue;
    }
    return enqueue_copy(runtime, target, to_end, from_end, bytes);
  });
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return stream_call(stream, [&](Runtime& runtime, Stream& target) {
    if (bytes == 0) return cudaSuccess;
    const CopyEnd end = locate(runtime, to, bytes);
    if (!end.in_bounds || end.space == CopyEnd::Space::kPageable) return cudaErrorInvalidValue;
    runtime.queue.enqueue(target, OperationKind::kDeviceWork,
                          [&runtime, end, to, value, bytes](const Moment& moment) {
                            open_end(runtime, end, moment);
                            std::memset(to, value, bytes);
                          });
    return cudaSuccess;
  });
}

cudaError_t skerry::emulator::register_symbol(const void* address, size_t bytes) {
  return device_call([&](Runtime& runtime) {
    runtime.symbols.insert({static_cast<const std::byte*>(address), bytes, 0, false});
    return cudaSuccess;
  });
}
