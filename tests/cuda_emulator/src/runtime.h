// The state behind the runtime calls, and what every call does first and last.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "emulator/control.h"
#include "emulator/runtime_types.h"
#include "memory.h"
#include "queue.h"

namespace skerry::emulator {

struct Device {
  StreamId legacy_stream = 0;
  size_t used_bytes = 0;
  bool peers[kDeviceCount] = {};
};

struct Event {
  struct Record {
    Clock work;
    std::chrono::steady_clock::time_point time;
  };

  int device = 0;
  bool timed = false;
  std::shared_ptr<Record> record;              // The latest, if any.
  std::shared_ptr<Capture> capture = nullptr;  // That it was recorded in, if any.
};

struct HostThread {
  int device = 0;
  bool has_context = false;  // From cudaSetDevice on, until the driver is told to clear it.
  cudaError_t last_error = cudaSuccess;
  cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
  StreamId streams[kDeviceCount] = {};  // Behind cudaStreamPerThread.
};
HostThread& host_thread();

// Handles are numbers that are never reused, so a dead one is recognised.
template <class Handle>
Handle to_handle(uint64_t id) {
  return reinterpret_cast<Handle>(id << 4);
}
inline uint64_t to_id(const void* handle) { return reinterpret_cast<uintptr_t>(handle) >> 4; }

inline bool is_device(int ordinal) { return 0 <= ordinal && ordinal < kDeviceCount; }

struct Runtime {
  // Never destroyed, so that static destructors can still make calls.
  static Runtime& instance();
  Runtime();

  Stream* find_stream(cudaStream_t handle);
  // For a call that CUDA takes for a mistake beside a capture, unless the thread's mode is relaxed.
  cudaError_t check_beside_captures() const;
  void wait_for(const Clock& work);
  // Waits, lets the pools release what they may, and returns any fault.
  cudaError_t synchronize(const Clock& work);
  // Counts `bytes` against the device, if they fit.
  bool reserve(int device, size_t bytes);
  // Hands a freed allocation's bytes back to its pool or device.
  void uncount(const Allocation& allocation);
  void trim(Pool& pool, uint64_t bytes_to_keep);

  std::mutex mutex;
  DeviceMemory memory;
  RangeSet pinned;
  RangeSet symbols;
  Queue queue{mutex, memory};
  Device devices[kDeviceCount];
  std::map<cudaEvent_t, Event> events;
  std::map<cudaMemPool_t, std::shared_ptr<Pool>> pools;
  std::vector<std::shared_ptr<Capture>> captures;  // Those under way.
  std::map<cudaGraph_t, std::shared_ptr<Graph>> graphs;
  std::map<cudaGraphExec_t, std::shared_ptr<Graph>> instances;
  std::map<cudaUserObject_t, std::shared_ptr<void>> user_objects;
  Counts counts;
  uint64_t next_handle = 1;
  bool fail_next_allocation = false;
  bool has_memory_pools = true;
};

// What a device allocation takes from the device or its pool.
inline size_t footprint(size_t bytes) { return round_up(bytes, 512); }

inline cudaError_t refuse(Capture& capture, cudaError_t error = cudaErrorStreamCaptureUnsupported) {
  capture.is_void = true;
  return error;
}

// Runs a call that works even after a fault.
template <class Body>
cudaError_t host_call(Body body) {
  if (Queue::in_host_callback()) die("a CUDA call was made inside a host callback");
  Runtime& runtime = Runtime::instance();
  const std::lock_guard lock(runtime.mutex);
  const cudaError_t error = body(runtime);
  if (error != cudaSuccess && error != cudaErrorNotReady) host_thread().last_error = error;
  return error;
}

template <class Body>
cudaError_t device_call(Body body) {
  return host_call([&](Runtime& runtime) {
    return runtime.queue.fault() != cudaSuccess ? runtime.queue.fault() : body(runtime);
  });
}

template <class Body>
cudaError_t stream_call(cudaStream_t handle, Body body) {
  return device_call([&](Runtime& runtime) {
    Stream* stream = runtime.find_stream(handle);
    if (stream == nullptr) return cudaErrorInvalidResourceHandle;
    if (stream->capture && stream->capture->is_void) return cudaErrorStreamCaptureInvalidated;
    return body(runtime, *stream);
  });
}

// Writes a call's result.
template <class T, class Value>
cudaError_t store(T* out, Value value) {
  if (out == nullptr) return cudaErrorInvalidValue;
  *out = static_cast<T>(value);
  return cudaSuccess;
}

}  // namespace skerry::emulator
