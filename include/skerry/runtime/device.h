// Platforms and their devices. Both live until the process ends, and are thread-safe.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "skerry/base/api.h"

namespace skerry {

class Allocator;
class Device;
class MemoryPool;
class Stream;
struct StreamOptions;

namespace detail {
class StreamImpl;
}

enum class DeviceType : uint8_t { kCpu, kCuda };

/// What never changes about a device. Fields that do not apply to it are zero or empty.
struct SKERRY_API DeviceDescription {
  std::string name;
  std::string vendor;
  std::string driver_version;
  std::string runtime_version;
  std::string pci_bus_id;
  int numa_node = -1;  ///< -1 where unknown.
  int cores = 0;       ///< Logical processors, or a GPU's multiprocessors.
  int clock_mhz = 0;
  bool ecc = false;
  int64_t memory_bytes = 0;
  int64_t l2_cache_bytes = 0;
  int compute_capability = 0;  ///< 10 × major + minor.
  int warp_size = 0;
  int max_threads_per_block = 0;
  int max_threads_per_core = 0;
  int registers_per_block = 0;
  int64_t shared_bytes_per_block = 0;  ///< The most that a kernel can ask for.
  std::array<int64_t, 3> max_block{};
  std::array<int64_t, 3> max_grid{};

  /// The fields that apply, as text under their names.
  std::vector<std::pair<std::string, std::string>> fields() const;
};

struct MemoryInfo {
  int64_t free_bytes = 0;
  int64_t total_bytes = 0;
};

/// A kind of device: "cpu" or "cuda". Both exist in every build.
class SKERRY_API Platform {
 public:
  Platform() = default;
  Platform(const Platform&) = delete;
  Platform& operator=(const Platform&) = delete;

  virtual std::string_view name() const = 0;
  virtual int device_count() = 0;

  /// Why there are no devices, or nothing if there are some.
  virtual std::string unavailable_reason() = 0;

  /// Throws `ValueError`, with the reason, if there is no such device.
  Device& device(int ordinal);

 protected:
  ~Platform() = default;

 private:
  virtual Device& existing_device(int ordinal) = 0;
};

class SKERRY_API Device {
 public:
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  DeviceType type() const { return type_; }
  int ordinal() const { return ordinal_; }
  Platform& platform() const;

  /// "cpu", or "cuda:0" and so on.
  const std::string& name() const { return name_; }

  virtual const DeviceDescription& description() const = 0;
  virtual MemoryInfo memory_info() const = 0;

  /// Whether kernels here could be given memory of `peer`. Copies work either way.
  virtual bool can_access_peer(const Device& peer) const = 0;

  /// Lets kernels here use memory of `peer`, one way. Calling it again does nothing.
  void enable_peer_access(Device& peer);

  /// Whether kernels here may use memory of `peer` now.
  virtual bool accesses(const Device& peer) const = 0;

  /// The CPU's default stream runs work inline. A GPU's is CUDA's legacy default stream.
  virtual const Stream& default_stream() const = 0;

  /// Where memory comes from unless a `Context` names another allocator.
  virtual MemoryPool& pool() = 0;

  /// Host memory that this device copies to and from without blocking the host.
  virtual Allocator& pinned_allocator() = 0;

  /// Waits for the work queued so far on every stream. Throws as `Stream::synchronize` does.
  void synchronize();

  bool operator==(const Device& other) const { return this == &other; }

 protected:
  Device(DeviceType type, int ordinal);
  ~Device() = default;

 private:
  friend class HostRegistration;
  friend class Stream;

  virtual std::shared_ptr<detail::StreamImpl> make_stream(const StreamOptions& options) = 0;
  virtual std::shared_ptr<detail::StreamImpl> adopt_stream(void* native) = 0;
  virtual void wait_until_idle() = 0;
  virtual void open_peer(Device& peer) = 0;
  virtual void register_host_memory(void* data, int64_t bytes) = 0;
  virtual void unregister_host_memory(void* data) noexcept = 0;

  DeviceType type_;
  int ordinal_;
  std::string name_;
};

SKERRY_API Device& cpu();

/// "cpu" first.
SKERRY_API std::vector<Platform*> platforms();

/// The devices of all platforms, the CPU first.
SKERRY_API std::vector<Device*> devices();

SKERRY_API Platform& find_platform(std::string_view name);

/// Takes "cpu", "cuda" (which is "cuda:0") or "cuda:1".
SKERRY_API Device& find_device(std::string_view name);

}  // namespace skerry
