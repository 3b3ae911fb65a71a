#include "skerry/runtime/device.h"

#include <charconv>

#include "base/check.h"
#include "runtime/backend.h"
#include "runtime/diagnostics/hooks.h"

namespace skerry {

std::vector<std::pair<std::string, std::string>> DeviceDescription::fields() const {
  std::vector<std::pair<std::string, std::string>> result;
  const auto add = [&]<class Value>(const char* key, const Value& value, const Value& unset = {}) {
    if (value != unset) result.emplace_back(key, fmt::format("{}", value));
  };
  add("name", name);
  add("vendor", vendor);
  add("driver_version", driver_version);
  add("runtime_version", runtime_version);
  add("pci_bus_id", pci_bus_id);
  add("numa_node", numa_node, -1);
  add("cores", cores);
  add("clock_mhz", clock_mhz);
  add("ecc", ecc);
  add("memory_bytes", memory_bytes);
  add("l2_cache_bytes", l2_cache_bytes);
  add("compute_capability", compute_capability);
  add("warp_size", warp_size);
  add("max_threads_per_block", max_threads_per_block);
  add("max_threads_per_core", max_threads_per_core);
  add("registers_per_block", registers_per_block);
  add("shared_bytes_per_block", shared_bytes_per_block);
  add("max_block", max_block);
  add("max_grid", max_grid);
  return result;
}

Device& Platform::device(int ordinal) {
  const int count = device_count();
  if (count == 0) fail("device", "there is no {} device: {}", name(), unavailable_reason());
  if (ordinal < 0 || ordinal >= count) {
    fail("device", "the ordinal of a {} device must be below {}, got {}", name(), count, ordinal);
  }
  return existing_device(ordinal);
}

Device::Device(DeviceType type, int ordinal)
    : type_(type),
      ordinal_(ordinal),
      name_(type == DeviceType::kCpu ? "cpu" : fmt::format("cuda:{}", ordinal)) {}

Platform& Device::platform() const {
  return type_ == DeviceType::kCpu ? detail::cpu_platform() : detail::cuda_platform();
}

void Device::enable_peer_access(Device& peer) {
  if (!can_access_peer(peer)) {
    fail("enable_peer_access", "{} cannot access the memory of {}", name_, peer.name());
  }
  if (!accesses(peer)) open_peer(peer);
}

void Device::synchronize() {
  if (detail::in_queued_task()) {
    fail("Device.synchronize", "queued work cannot wait for {}, which may be waiting for it",
         name_);
  }
  {
    const detail::HostWait wait("Device.synchronize", *this, name_);
    const auto clock = detail::clock_of(*this);
    wait_until_idle();
    detail::host_has_seen(clock);
  }
  detail::throw_deferred_error(*this);
}

std::vector<Platform*> platforms() { return {&detail::cpu_platform(), &detail::cuda_platform()}; }

std::vector<Device*> devices() {
  std::vector<Device*> result;
  for (Platform* platform : platforms()) {
    for (int i = 0; i < platform->device_count(); ++i) result.push_back(&platform->device(i));
  }
  return result;
}

Platform& find_platform(std::string_view name) {
  for (Platform* platform : platforms()) {
    if (platform->name() == name) return *platform;
  }
  fail("device", "the platform must be 'cpu' or 'cuda', got '{}'", name);
}

Device& find_device(std::string_view name) {
  const size_t colon = name.find(':');
  int ordinal = 0;
  if (colon != std::string_view::npos) {
    const char* end = name.data() + name.size();
    const auto parsed = std::from_chars(name.data() + colon + 1, end, ordinal);
    if (parsed.ec != std::errc{} || parsed.ptr != end) {
      fail("device", "a name looks like 'cpu' or 'cuda:0', got '{}'", name);
    }
  }
  return find_platform(name.substr(0, colon)).device(ordinal);
}

}  // namespace skerry
