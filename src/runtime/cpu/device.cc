// The CPU platform and its one device.
#include "skerry/runtime/device.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>

#include "base/check.h"
#include "base/fork.h"
#include "runtime/backend.h"
#include "runtime/cpu/pool.h"
#include "runtime/cpu/queue.h"
#include "runtime/cpu/stream.h"

namespace skerry {
namespace {

/// The value in the first line "key : value" of a file under /proc, or nothing.
std::string proc_value(const char* path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(key)) continue;
    const size_t value = line.find_first_not_of(" \t:", key.size());
    if (value != std::string::npos) return line.substr(value);
  }
  return "";
}

int64_t physical_bytes() { return int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE); }

DeviceDescription describe_cpu() {
  DeviceDescription description;
  description.name = proc_value("/proc/cpuinfo", "model name");
  if (description.name.empty()) description.name = "CPU";  // Arm kernels give none.
  description.vendor = proc_value("/proc/cpuinfo", "vendor_id");
  description.clock_mhz =
      static_cast<int>(std::strtol(proc_value("/proc/cpuinfo", "cpu MHz").c_str(), nullptr, 10));
  description.cores = static_cast<int>(std::thread::hardware_concurrency());
  description.memory_bytes = physical_bytes();
#ifdef _SC_LEVEL2_CACHE_SIZE
  description.l2_cache_bytes = std::max<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 0);
#endif
  return description;
}

class CpuDevice final : public Device {
 public:
  CpuDevice() : Device(DeviceType::kCpu, 0) {}

  const DeviceDescription& description() const override {
    static const DeviceDescription description = describe_cpu();
    return description;
  }

  MemoryInfo memory_info() const override {
    const std::string kibibytes = proc_value("/proc/meminfo", "MemAvailable");
    return {std::strtoll(kibibytes.c_str(), nullptr, 10) * 1024, physical_bytes()};
  }

  bool can_access_peer(const Device& peer) const override { return peer == *this; }
  bool accesses(const Device& peer) const override { return peer == *this; }
  const Stream& default_stream() const override { return default_stream_; }
  MemoryPool& pool() override { return pool_; }

  // The CPU reaches all host memory alike, so there is nothing to pin.
  Allocator& pinned_allocator() override { return pool_; }

 private:
  std::shared_ptr<detail::StreamImpl> make_stream(const StreamOptions& options) override {
    return detail::make_threaded_stream(*this, options.name);
  }

  std::shared_ptr<detail::StreamImpl> adopt_stream(void* /*native*/) override {
    fail("Stream.adopt", "device must be a cuda device, got cpu");
  }

  void wait_until_idle() override { detail::Queue::wait_for_all(); }
  void open_peer(Device& /*peer*/) override {}
  void register_host_memory(void* /*data*/, int64_t /*bytes*/) override {}
  void unregister_host_memory(void* /*data*/) noexcept override {}

  const std::unique_ptr<detail::StreamImpl> inline_stream_ = detail::make_inline_stream(*this);
  const Stream default_stream_{detail::unowned(*inline_stream_)};
  detail::CpuPool pool_{*this, physical_bytes()};
};

class CpuPlatform final : public Platform {
 public:
  std::string_view name() const override { return "cpu"; }
  int device_count() override { return 1; }
  std::string unavailable_reason() override { return ""; }

 private:
  Device& existing_device(int /*ordinal*/) override { return cpu(); }
};

}  // namespace

Device& cpu() { return immortal<CpuDevice>(); }

Platform& detail::cpu_platform() { return immortal<CpuPlatform>(); }

}  // namespace skerry
