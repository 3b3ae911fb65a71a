#include "runtime.h"

#include <algorithm>
#include <utility>

namespace skerry::emulator {

HostThread& host_thread() {
  thread_local HostThread thread;
  return thread;
}

Runtime& Runtime::instance() {
  static auto* runtime = new Runtime;
  return *runtime;
}

Runtime::Runtime() {
  for (int device = 0; device < kDeviceCount; ++device) {
    devices[device].legacy_stream = queue.create_stream(device, Stream::Kind::kLegacy).id;
  }
}

Stream* Runtime::find_stream(cudaStream_t handle) {
  const int device = host_thread().device;
  if (handle == nullptr || handle == cudaStreamLegacy) {
    return queue.find_stream(devices[device].legacy_stream);
  }
  if (handle != cudaStreamPerThread) return queue.find_stream(to_id(handle));
  StreamId& id = host_thread().streams[device];
  if (id == 0) id = queue.create_stream(device, Stream::Kind::kBlocking).id;
  return queue.find_stream(id);
}

cudaError_t Runtime::check_beside_captures() const {
  const cudaStreamCaptureMode own = host_thread().capture_mode;
  for (const auto& capture : captures) {
    const cudaStreamCaptureMode laxer = std::max(own, capture->mode);
    const bool is_own = capture->thread == std::this_thread::get_id();
    if (is_own ? laxer != cudaStreamCaptureModeRelaxed : laxer == cudaStreamCaptureModeGlobal) {
      return refuse(*capture);
    }
  }
  return cudaSuccess;
}

void Runtime::wait_for(const Clock& work) {
  if (!queue.has_run(work)) ++counts.waits;
  queue.wait_for(work);
}

cudaError_t Runtime::synchronize(const Clock& work) {
  if (cudaError_t error = check_beside_captures()) return error;
  wait_for(work);
  for (const auto& [handle, pool] : pools) trim(*pool, pool->release_threshold);
  return queue.fault();
}

bool Runtime::reserve(int device, size_t bytes) {
  if (bytes > kDeviceBytes - devices[device].used_bytes) return false;
  devices[device].used_bytes += bytes;
  return true;
}

void Runtime::uncount(const Allocation& allocation) {
  if (allocation.pool == nullptr) {
    devices[allocation.device].used_bytes -= footprint(allocation.bytes);
    return;
  }
  allocation.pool->used -= footprint(allocation.bytes);
  if (allocation.pool->destroyed) trim(*allocation.pool, 0);
}

void Runtime::trim(Pool& pool, uint64_t bytes_to_keep) {
  const uint64_t kept = std::clamp(bytes_to_keep, pool.used, pool.reserved);
  devices[pool.device].used_bytes -= pool.reserved - kept;
  pool.reserved = kept;
}

void set_seed(uint64_t seed) {
  const std::lock_guard lock(Runtime::instance().mutex);
  Random::instance().reseed(seed);
}

cudaError_t inject_sticky_fault(cudaStream_t stream, cudaError_t error) {
  return stream_call(stream, [&](Runtime& runtime, Stream& target) {
    runtime.queue.enqueue(target, OperationKind::kDeviceWork,
                          [&runtime, error](const Moment&) { runtime.queue.set_fault(error); });
    return cudaSuccess;
  });
}

void clear_sticky_fault() {
  Runtime& runtime = Runtime::instance();
  const std::lock_guard lock(runtime.mutex);
  for (int device = 0; device < kDeviceCount; ++device) {
    runtime.queue.wait_for(runtime.queue.work_on_device(device));
  }
  runtime.queue.set_fault(cudaSuccess);
  host_thread().last_error = cudaSuccess;
}

void fail_next_allocation() {
  const std::lock_guard lock(Runtime::instance().mutex);
  Runtime::instance().fail_next_allocation = true;
}

Counts take_counts() {
  const std::lock_guard lock(Runtime::instance().mutex);
  return std::exchange(Runtime::instance().counts, {});
}

void withdraw_memory_pools() {
  const std::lock_guard lock(Runtime::instance().mutex);
  Runtime::instance().has_memory_pools = false;
}

}  // namespace skerry::emulator
