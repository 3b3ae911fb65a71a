// Runtime calls: devices and errors.
#include <cstdio>
#include <string_view>
#include <utility>

#include "cuda_runtime_api.h"
#include "emulator/lane_math.h"
#include "runtime.h"

using namespace skerry::emulator;

namespace {

constexpr std::pair<cudaDeviceAttr, int> kAttributes[] = {
    {cudaDevAttrMaxThreadsPerBlock, kMaxBlockThreads},
    {cudaDevAttrMaxBlockDimX, kMaxBlockThreads},
    {cudaDevAttrMaxBlockDimY, kMaxBlockThreads},
    {cudaDevAttrMaxBlockDimZ, kMaxBlockDepth},
    {cudaDevAttrMaxGridDimX, kMaxGridWidth},
    {cudaDevAttrMaxGridDimY, kMaxGridHeightAndDepth},
    {cudaDevAttrMaxGridDimZ, kMaxGridHeightAndDepth},
    {cudaDevAttrMaxSharedMemoryPerBlock, kDefaultSharedBytes},
    {cudaDevAttrMaxSharedMemoryPerBlockOptin, kMaxSharedBytes},
    {cudaDevAttrMaxSharedMemoryPerMultiprocessor, kMaxSharedBytes + 1024},
    {cudaDevAttrWarpSize, kWarpLanes},
    {cudaDevAttrMaxRegistersPerBlock, 65536},
    {cudaDevAttrClockRate, 1'000'000},
    // Few, so that grids sized by it are small and their stride loops go round.
    {cudaDevAttrMultiProcessorCount, 4},
    {cudaDevAttrEccEnabled, 0},
    {cudaDevAttrL2CacheSize, 4 << 20},
    {cudaDevAttrMaxThreadsPerMultiProcessor, 2048},
    {cudaDevAttrComputeCapabilityMajor, kCapability / 10},
    {cudaDevAttrComputeCapabilityMinor, kCapability % 10},
    {cudaDevAttrHostNumaId, -1},
};

struct ErrorText {
  cudaError_t error;
  const char* name;
  const char* description;
};

ErrorText describe(cudaError_t error) {
#define SKERRY_EMULATOR_TEXT(name, value, text) {name, #name, text},
  static constexpr ErrorText kTexts[] = {SKERRY_EMULATOR_ERRORS(SKERRY_EMULATOR_TEXT)};
#undef SKERRY_EMULATOR_TEXT
  for (const ErrorText& text : kTexts) {
    if (text.error == error) return text;
  }
  return {error, "unrecognized error code", "unrecognized error code"};
}

int get_context(void** context) {
  *context = host_thread().has_context ? &host_thread() : nullptr;
  return 0;
}

// The runtime may go on naming the last device.
int clear_context(void* context) {
  if (context != nullptr) die("cuCtxSetCurrent is emulated for a null context only");
  host_thread().has_context = false;
  return 0;
}

}  // namespace

cudaError_t cudaGetDeviceCount(int* count) {
  return host_call([&](Runtime&) { return store(count, kDeviceCount); });
}

cudaError_t cudaGetDevice(int* device) {
  return host_call([&](Runtime&) { return store(device, host_thread().device); });
}

cudaError_t cudaSetDevice(int device) {
  return host_call([&](Runtime&) {
    if (!is_device(device)) return cudaErrorInvalidDevice;
    host_thread().has_context = true;
    return store(&host_thread().device, device);
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return host_call([&](Runtime&) {
    if (!is_device(device)) return cudaErrorInvalidDevice;
    return store(properties, cudaDeviceProp{"Emulated CUDA device", kDeviceBytes});
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return host_call([&](Runtime& runtime) {
    if (!is_device(device)) return cudaErrorInvalidDevice;
    if (attribute == cudaDevAttrMemoryPoolsSupported) return store(value, runtime.has_memory_pools);
    for (const auto& [key, answer] : kAttributes) {
      if (key == attribute) return store(value, answer);
    }
    return cudaErrorInvalidValue;
  });
}

cudaError_t cudaDeviceGetPCIBusId(char* id, int capacity, int device) {
  return host_call([&](Runtime&) {
    if (!is_device(device)) return cudaErrorInvalidDevice;
    if (id == nullptr || capacity <= 0) return cudaErrorInvalidValue;
    const int length = std::snprintf(id, capacity, "0000:%02x:00.0", device + 1);
    return length < capacity ? cudaSuccess : cudaErrorInvalidValue;
  });
}

cudaError_t cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }

cudaError_t cudaRuntimeGetVersion(int* version) {
  return host_call([&](Runtime&) { return store(version, CUDART_VERSION); });
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** address, unsigned /*version*/,
                                             unsigned long long /*flags*/) {
  return host_call([&](Runtime&) {
    const std::string_view wanted = name;
    if (wanted == "cuCtxGetCurrent") return store(address, reinterpret_cast<void*>(get_context));
    if (wanted == "cuCtxSetCurrent") return store(address, reinterpret_cast<void*>(clear_context));
    return store(address, nullptr);
  });
}

cudaError_t cudaDeviceCanAccessPeer(int* can_access, int device, int peer) {
  return host_call([&](Runtime&) {
    if (!is_device(device) || !is_device(peer)) return cudaErrorInvalidDevice;
    return store(can_access, device != peer);
  });
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
  return device_call([&](Runtime& runtime) {
    const int device = host_thread().device;
    if (!is_device(peer) || peer == device) return cudaErrorInvalidDevice;
    if (flags != 0) return cudaErrorInvalidValue;
    const bool was_enabled = std::exchange(runtime.devices[device].peers[peer], true);
    return was_enabled ? cudaErrorPeerAccessAlreadyEnabled : cudaSuccess;
  });
}

// This and the other waits run even after a fault: queued callbacks must still hear of it.
cudaError_t cudaDeviceSynchronize() {
  return host_call([&](Runtime& runtime) {
    if (!runtime.captures.empty()) return refuse(*runtime.captures.front());
    return runtime.synchronize(runtime.queue.work_on_device(host_thread().device));
  });
}

cudaError_t cudaGetLastError() {
  const cudaError_t error = device_call([](Runtime&) { return host_thread().last_error; });
  host_thread().last_error = cudaSuccess;
  return error;
}

const char* cudaGetErrorName(cudaError_t error) { return describe(error).name; }

const char* cudaGetErrorString(cudaError_t error) { return describe(error).description; }
