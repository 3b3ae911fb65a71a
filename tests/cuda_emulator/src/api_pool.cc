// Runtime calls: stream-ordered pools.
#include <algorithm>
#include <span>
#include <utility>

#include "cuda_runtime_api.h"
#include "runtime.h"

using namespace skerry::emulator;

namespace {

template <class Body>
cudaError_t pool_call(cudaMemPool_t handle, Body body) {
  return device_call([&](Runtime& runtime) {
    const auto entry = runtime.pools.find(handle);
    return entry == runtime.pools.end() ? cudaErrorInvalidValue : body(runtime, entry->second);
  });
}

bool names_device(const cudaMemLocation& location) {
  return location.type == cudaMemLocationTypeDevice && is_device(location.id);
}

}  // namespace

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  return device_call([&](Runtime& runtime) {
    if (pool == nullptr || properties == nullptr || !names_device(properties->location) ||
        properties->allocType != cudaMemAllocationTypePinned) {
      return cudaErrorInvalidValue;
    }
    *pool = to_handle<cudaMemPool_t>(runtime.next_handle++);
    runtime.pools[*pool] = std::make_shared<Pool>(Pool{.device = properties->location.id});
    return cudaSuccess;
  });
}

// Its outstanding allocations stay valid until they are freed.
cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) {
  return pool_call(pool, [&](Runtime& runtime, const std::shared_ptr<Pool>& state) {
    state->destroyed = true;
    runtime.trim(*state, 0);
    runtime.pools.erase(pool);
    return cudaSuccess;
  });
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value) {
  return pool_call(pool, [&](Runtime&, const std::shared_ptr<Pool>& state) {
    if (value == nullptr) return cudaErrorInvalidValue;
    const uint64_t bytes = *static_cast<const uint64_t*>(value);
    if (attribute == cudaMemPoolAttrReleaseThreshold)
      return store(&state->release_threshold, bytes);
    // A high-water mark can only be reset.
    if (bytes != 0) return cudaErrorInvalidValue;
    if (attribute == cudaMemPoolAttrUsedMemHigh) return store(&state->used_high, state->used);
    if (attribute == cudaMemPoolAttrReservedMemHigh) {
      return store(&state->reserved_high, state->reserved);
    }
    return cudaErrorInvalidValue;
  });
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value) {
  return pool_call(pool, [&](Runtime&, const std::shared_ptr<Pool>& state) {
    auto* bytes = static_cast<uint64_t*>(value);
    switch (attribute) {
      case cudaMemPoolAttrReleaseThreshold:
        return store(bytes, state->release_threshold);
      case cudaMemPoolAttrReservedMemCurrent:
        return store(bytes, state->reserved);
      case cudaMemPoolAttrReservedMemHigh:
        return store(bytes, state->reserved_high);
      case cudaMemPoolAttrUsedMemCurrent:
        return store(bytes, state->used);
      case cudaMemPoolAttrUsedMemHigh:
        return store(bytes, state->used_high);
    }
    return cudaErrorInvalidValue;
  });
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t bytes_to_keep) {
  return pool_call(pool, [&](Runtime& runtime, const std::shared_ptr<Pool>& state) {
    runtime.trim(*state, bytes_to_keep);
    return cudaSuccess;
  });
}

cudaError_t cudaMemPoolSetAccess(cudaMemPool_t pool, const cudaMemAccessDesc* list, size_t count) {
  return pool_call(pool, [&](Runtime&, const std::shared_ptr<Pool>& state) {
    if (list == nullptr && count != 0) return cudaErrorInvalidValue;
    for (const cudaMemAccessDesc& access : std::span(list, count)) {
      if (!names_device(access.location)) return cudaErrorInvalidValue;
      state->open_to[access.location.id] = access.flags == cudaMemAccessFlagsProtReadWrite;
    }
    return cudaSuccess;
  });
}

cudaError_t cudaMallocFromPoolAsync(void** pointer, size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t stream) {
  return pool_call(pool, [&](Runtime& runtime, const std::shared_ptr<Pool>& state) {
    Stream* target = runtime.find_stream(stream);
    if (target == nullptr) return cudaErrorInvalidResourceHandle;
    if (cudaError_t error = store(pointer, nullptr); error || bytes == 0) return error;
    if (std::exchange(runtime.fail_next_allocation, false) || bytes > kDeviceBytes) {
      return cudaErrorMemoryAllocation;
    }
    if (cudaError_t error = runtime.check_beside_captures()) return error;
    const uint64_t used = state->used + footprint(bytes);
    const uint64_t reserved = std::max(state->reserved, used);
    if (!runtime.reserve(state->device, reserved - state->reserved)) {
      return cudaErrorMemoryAllocation;
    }
    state->used = used;
    state->used_high = std::max(state->used_high, used);
    state->reserved = reserved;
    state->reserved_high = std::max(state->reserved_high, reserved);

    const auto allocation = runtime.memory.allocate(state->device, bytes);
    const auto allocate = [&runtime, allocation](const Moment&) {
      allocation->allocated_before = runtime.queue.next_ticket();
    };
    allocation->pool = state;
    allocation->allocation =
        runtime.queue.enqueue(*target, OperationKind::kBookkeeping, allocate).position;
    return store(pointer, allocation->begin);
  });
}

cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
  return stream_call(stream, [&](Runtime& runtime, Stream& target) {
    if (pointer == nullptr) return cudaSuccess;
    const auto allocation = runtime.memory.find(pointer);
    if (allocation == nullptr || allocation->begin != pointer || allocation->released ||
        allocation->free) {
      return cudaErrorInvalidValue;
    }
    if (cudaError_t error = runtime.check_beside_captures()) return error;
    Moment queued = runtime.queue.enqueue(
        target, OperationKind::kBookkeeping,
        [&runtime, allocation](const Moment&) { runtime.memory.release(allocation); });
    if (!allocation->valid_at(queued)) die("cudaFreeAsync is not ordered after the allocation");
    allocation->free = std::move(queued.past);
    runtime.uncount(*allocation);
    return cudaSuccess;
  });
}
