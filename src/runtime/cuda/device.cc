// The CUDA platform and its devices. Listing and describing devices makes no context.
#include "skerry/runtime/device.h"

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "base/check.h"
#include "base/fork.h"
#include "runtime/backend.h"
#include "runtime/cuda/calls.h"
#include "runtime/cuda/capture.h"
#include "runtime/cuda/cleanup.h"
#include "runtime/cuda/description.h"
#include "runtime/cuda/pool.h"
#include "runtime/cuda/stream.h"

namespace skerry::detail {
namespace {

/// A value that is made on first use. If making it throws, the next use tries again.
template <class T>
class Lazy {
 public:
  template <class Make>
  T& get(std::string_view op, Make make) {
    if (T* value = value_.load(std::memory_order_acquire)) return *value;
    check_cuda_allowed(op);
    const std::lock_guard lock(mutex_);
    if (value_ == nullptr) value_ = new T(make());
    return *value_;
  }

 private:
  std::mutex mutex_;
  std::atomic<T*> value_{nullptr};
};

class CudaDevice final : public Device {
 public:
  CudaDevice(int ordinal, int device_count)
      : Device(DeviceType::kCuda, ordinal), open_peers_(device_count) {
    open_peers_[ordinal] = true;
  }

  const DeviceDescription& description() const override {
    return description_.get(name(), [&] { return describe_cuda_device(ordinal()); });
  }

  MemoryInfo memory_info() const override {
    const CurrentDevice current(*this);
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    check_cuda(cudaMemGetInfo(&free_bytes, &total_bytes), "Device.memory_info");
    return {static_cast<int64_t>(free_bytes), static_cast<int64_t>(total_bytes)};
  }

  bool can_access_peer(const Device& peer) const override {
    if (peer == *this || peer.type() != DeviceType::kCuda) return peer == *this;
    check_cuda_allowed("can_access_peer");
    int can = 0;
    check_cuda(cudaDeviceCanAccessPeer(&can, ordinal(), peer.ordinal()), "can_access_peer");
    return can != 0;
  }

  bool accesses(const Device& peer) const override {
    return peer.type() == DeviceType::kCuda && open_peers_[peer.ordinal()];
  }

  const Stream& default_stream() const override { return default_stream_; }

  CudaPool& pool() override {
    return pool_.get(name(), [&] { return CudaPool(*this); });
  }

  Allocator& pinned_allocator() override { return pinned_; }

 private:
  /// One handle stands for a different stream in each thread, so the thread is part of its key.
  using HandleKey = std::pair<void*, std::thread::id>;

  std::shared_ptr<StreamImpl> make_stream(const StreamOptions& options) override {
    const CurrentDevice current(*this);
    int least = 0;
    int greatest = 0;
    if (options.high_priority) {
      check_cuda(cudaDeviceGetStreamPriorityRange(&least, &greatest), "Stream");
    }
    cudaStream_t handle = nullptr;
    check_cuda(cudaStreamCreateWithPriority(&handle, cudaStreamNonBlocking, greatest), "Stream");
    auto stream = std::make_shared<CudaStream>(*this, options.name, handle, /*owned=*/true);
    const std::lock_guard lock(streams_mutex_);
    std::erase_if(made_, [](const auto& entry) { return entry.second.expired(); });
    made_[handle] = stream;
    return stream;
  }

  std::shared_ptr<StreamImpl> adopt_stream(void* native) override {
    const auto handle = static_cast<cudaStream_t>(native);
    if (handle == nullptr || handle == cudaStreamLegacy) return unowned<StreamImpl>(*legacy_);
    check_owns(handle);
    const std::lock_guard lock(streams_mutex_);
    if (const auto entry = made_.find(native); entry != made_.end()) {
      if (auto stream = entry->second.lock()) return stream;
    }
    const bool per_thread = handle == cudaStreamPerThread;
    auto& stream = adopted_[{native, per_thread ? std::this_thread::get_id() : std::thread::id()}];
    if (stream == nullptr) {
      stream = std::make_shared<CudaStream>(*this, "", handle, /*owned=*/false);
    }
    return stream;
  }

  void check_owns([[maybe_unused]] cudaStream_t handle) const {
    const CurrentDevice current(*this);
#if CUDART_VERSION >= 12080                  // Earlier runtimes cannot tell.
    if (Capture::of(*this, handle)) return;  // The question would void the capture.
    int owner = 0;
    check_cuda(cudaStreamGetDevice(handle, &owner), "Stream.adopt");
    if (owner != ordinal()) {
      fail("Stream.adopt", "the stream must belong to {}, got one of cuda:{}", name(), owner);
    }
#endif
  }

  void wait_until_idle() override {
    cudaError_t status = cudaSuccess;
    {
      const CurrentDevice current(*this);
      status = cudaDeviceSynchronize();
    }
    finish_cleanup();
    check_cuda(status, "Device.synchronize");
  }

  void open_peer(Device& peer) override {
    const CurrentDevice current(*this);
    const cudaError_t status = cudaDeviceEnablePeerAccess(peer.ordinal(), 0);
    // Another thread or library may have been first.
    if (!absorb_cuda_error(status, cudaErrorPeerAccessAlreadyEnabled)) {
      check_cuda(status, "enable_peer_access");
    }
    static_cast<CudaDevice&>(peer).pool().open_to(*this);
    open_peers_[peer.ordinal()] = true;
  }

  void register_host_memory(void* data, int64_t bytes) override {
    const CurrentDevice current(*this);
    const cudaError_t status = cudaHostRegister(data, bytes, cudaHostRegisterPortable);
    if (absorb_cuda_error(status, cudaErrorHostMemoryAlreadyRegistered)) {
      fail("HostRegistration", "some of the {} bytes at {} are pinned already", bytes, data);
    }
    check_cuda(status, "HostRegistration");
  }

  void unregister_host_memory(void* data) noexcept override {
    release_on(*this, [data] { return cudaHostUnregister(data); });
  }

  const std::shared_ptr<CudaStream> legacy_ = std::make_shared<CudaStream>(
      *this, name() + " default stream", cudaStreamLegacy, /*owned=*/false);
  const Stream default_stream_{unowned<StreamImpl>(*legacy_)};
  PinnedAllocator pinned_{*this};
  mutable Lazy<DeviceDescription> description_;
  Lazy<CudaPool> pool_;
  std::vector<std::atomic<bool>> open_peers_;

  std::mutex streams_mutex_;
  std::map<void*, std::weak_ptr<CudaStream>> made_;
  // Kept for good. A framework has few streams and adopts one for each call, and errors and
  // diagnostics must see the same stream every time.
  std::map<HandleKey, std::shared_ptr<CudaStream>> adopted_;
};

/// What the driver said when it was first asked.
struct Census {
  Census() {
    int count = 0;
    if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
      cudaGetLastError();
      reason = explain(status);
      return;
    }
    for (int ordinal = 0; ordinal < count; ++ordinal) devices.emplace_back(ordinal, count);
    if (count == 0) reason = explain(cudaErrorNoDevice);
  }

  static std::string explain(cudaError_t status) {
    int driver = 0;
    cudaDriverGetVersion(&driver);
    if (status != cudaErrorInsufficientDriver) return describe_cuda_error(status);
    if (driver == 0) return "no NVIDIA driver is installed (libcuda.so.1 did not load)";
    return fmt::format("the NVIDIA driver supports CUDA {}.{}, but this build needs CUDA {}",
                       driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
  }

  std::deque<CudaDevice> devices;
  std::string reason;
};

class CudaPlatform final : public Platform {
 public:
  std::string_view name() const override { return "cuda"; }

  int device_count() override {
    return is_forked_child() ? 0 : static_cast<int>(immortal<Census>().devices.size());
  }

  std::string unavailable_reason() override {
    return is_forked_child() ? std::string(kCudaAfterFork) : immortal<Census>().reason;
  }

 private:
  Device& existing_device(int ordinal) override { return immortal<Census>().devices[ordinal]; }
};

}  // namespace

Platform& cuda_platform() { return immortal<CudaPlatform>(); }

}  // namespace skerry::detail
