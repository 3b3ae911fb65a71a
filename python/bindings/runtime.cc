// Devices, pools, streams and events.
#include <nanobind/operators.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <utility>

#include "base/check.h"
#include "bindings/bindings.h"
#include "bindings/current.h"
#include "skerry/runtime/context.h"

namespace skerry::python {
namespace {

using namespace nb::literals;

constexpr const char* kExitSignature = "def __exit__(self, *args: object) -> None";
constexpr auto kImmortal = nb::rv_policy::reference;

/// A Python callable that any thread may hold and drop.
std::shared_ptr<nb::callable> share(nb::callable function) {
  return {new nb::callable(std::move(function)), [](nb::callable* held) {
            if (!nb::is_alive()) return;
            const HoldGil hold;
            delete held;
          }};
}

/// Takes memory from another library, through `allocate(bytes) -> address` and `free(address)`.
class ForeignAllocator final : public Allocator {
 public:
  ForeignAllocator(nb::callable allocate, nb::callable free)
      : allocate_(share(std::move(allocate))), free_(share(std::move(free))) {}

  void* allocate(int64_t bytes, const Stream& /*stream*/) override {
    const HoldGil hold;
    return reinterpret_cast<void*>(nb::cast<uintptr_t>((*allocate_)(bytes)));
  }

  void deallocate(void* data, int64_t /*bytes*/, const Stream& /*stream*/) noexcept override {
    if (!nb::is_alive()) return;
    const HoldGil hold;
    const nb::error_scope pending;
    try {
      (*free_)(reinterpret_cast<uintptr_t>(data));
    } catch (nb::python_error& error) {
      error.discard_as_unraisable(*free_);
    }
  }

 private:
  std::shared_ptr<nb::callable> allocate_;
  std::shared_ptr<nb::callable> free_;
};

void bind_memory(nb::module_& module) {
  nb::class_<MemoryInfo>(module, "MemoryInfo", "A device's memory, whoever uses it.")
      .def_ro("free_bytes", &MemoryInfo::free_bytes)
      .def_ro("total_bytes", &MemoryInfo::total_bytes)
      .def("__repr__", [](const MemoryInfo& self) {
        return fmt::format("MemoryInfo(free_bytes={}, total_bytes={})", self.free_bytes,
                           self.total_bytes);
      });

  nb::class_<MemoryStats>(module, "MemoryStats", "What a pool has handed out and holds.")
      .def_ro("bytes_in_use", &MemoryStats::bytes_in_use)
      .def_ro("peak_bytes_in_use", &MemoryStats::peak_bytes_in_use,
              "Since the start or `reset_peak`.")
      .def_ro("bytes_reserved", &MemoryStats::bytes_reserved,
              "Held from the system, in use or cached.")
      .def_ro("allocations", &MemoryStats::allocations)
      .def("__repr__", [](const MemoryStats& self) {
        return fmt::format(
            "MemoryStats(bytes_in_use={}, peak_bytes_in_use={}, bytes_reserved={}, allocations={})",
            self.bytes_in_use, self.peak_bytes_in_use, self.bytes_reserved, self.allocations);
      });

  nb::class_<MemoryPool>(module, "MemoryPool", "A device's caching allocator.")
      .def("stats", &MemoryPool::stats)
      .def("reset_peak", &MemoryPool::reset_peak)
      .def("trim", &MemoryPool::trim, WithoutGil(), "Gives idle blocks back to the system.")
      .def_prop_rw("cache_limit", &MemoryPool::cache_limit, &MemoryPool::set_cache_limit,
                   "The most idle bytes that the pool keeps.")
      .def_prop_rw("memory_limit", &MemoryPool::memory_limit, &MemoryPool::set_memory_limit,
                   "The most bytes in use at once. An allocation past it raises `MemoryError`.");
}

void bind_devices(nb::module_& module, nb::class_<Device>& device) {
  nb::class_<Platform>(module, "Platform", "A kind of device: 'cpu' or 'cuda'.")
      .def_prop_ro("name", &Platform::name)
      .def_prop_ro("device_count", &Platform::device_count)
      .def_prop_ro("unavailable_reason", &Platform::unavailable_reason,
                   "Why it has no devices, or ''.");

  device.def_prop_ro("name", &Device::name)
      .def_prop_ro("ordinal", &Device::ordinal)
      .def_prop_ro("platform", &Device::platform, kImmortal)
      .def_prop_ro("pool", &Device::pool, kImmortal)
      .def_prop_ro("default_stream", &Device::default_stream, nb::rv_policy::copy,
                   "On the CPU it runs work inline.")
      .def_prop_ro(
          "current_stream", [](Device& self) { return current_context(self).stream(); },
          "The stream on which this thread's ops run.")
      .def_prop_ro("description",
                   [](const Device& self) {
                     nb::typed<nb::dict, nb::str, nb::str> fields;
                     for (const auto& [key, value] : self.description().fields())
                       fields[key.c_str()] = value;
                     return fields;
                   })
      .def("memory_info", &Device::memory_info, WithoutGil())
      .def("can_access_peer", &Device::can_access_peer, "peer"_a)
      .def("enable_peer_access", &Device::enable_peer_access, "peer"_a, WithoutGil())
      .def("synchronize", &Device::synchronize, WithoutGil(),
           "Waits for the work queued on every stream.")
      // NOLINTNEXTLINE(misc-redundant-expression): nanobind's way to name the operator.
      .def(nb::self == nb::self, nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__hash__", [](const Device& self) { return std::hash<const Device*>()(&self); })
      .def("__str__", &Device::name)
      .def("__repr__", [](const Device& self) { return fmt::format("Device('{}')", self.name()); });

  module.def("platforms", platforms, kImmortal,
             "'cpu' and 'cuda', whether or not they have devices.");
  module.def("devices", devices, kImmortal, "The devices of all platforms, the CPU first.");
  module.def("find_device", find_device, "name"_a, kImmortal, "Takes 'cpu', 'cuda' or 'cuda:1'.");
}

void bind_streams(nb::module_& module, nb::class_<Stream>& stream) {
  nb::class_<Event>(module, "Event", "A point in a stream, from `Stream.record`.")
      .def(nb::init<>(), "An event that marks nothing, and so is done.")
      .def("is_done", &Event::is_done, WithoutGil())
      .def("synchronize", &Event::synchronize, WithoutGil())
      .def("seconds_since", &Event::seconds_since, "start"_a, WithoutGil(),
           "Waits for both events, which must have been recorded with timing.");

  stream
      .def(
          "__init__",
          [](Stream* self, const DeviceLike& device, std::string name, bool high_priority) {
            new (self) Stream(resolve(device), {std::move(name), high_priority});
          },
          "device"_a = "cpu", nb::kw_only(), "name"_a = "", "high_priority"_a = false)
      .def_static(
          "adopt",
          [](const DeviceLike& device, uintptr_t native) {
            return Stream::adopt(resolve(device), reinterpret_cast<void*>(native));
          },
          "device"_a, "native"_a,
          "Wraps a `cudaStream_t`, which must outlive the wrapper and the tensors made on it.")
      .def_prop_ro("device", &Stream::device, kImmortal)
      .def_prop_ro("name", &Stream::name)
      .def_prop_ro(
          "native", [](const Stream& self) { return reinterpret_cast<uintptr_t>(self.native()); },
          "The `cudaStream_t`, or 0 on the CPU.")
      .def("record", &Stream::record, "timing"_a = false, WithoutGil(),
           "Marks the end of the work queued so far.")
      .def(
          "wait",
          [](const Stream& self, const std::variant<const Event*, const Stream*>& other) {
            std::visit([&](const auto* awaited) { self.wait(*awaited); }, other);
          },
          "other"_a, WithoutGil(),
          "Holds back later work until an event, or a stream's work so far, is done.")
      .def(
          "add_callback",
          [](const Stream& self, nb::callable callback) {
            auto held = share(std::move(callback));
            const ReleaseGil release;
            self.add_callback([held] {
              const HoldGil hold;
              (*held)();
            });
          },
          "callback"_a,
          nb::sig("def add_callback(self, callback: collections.abc.Callable[[], object]) -> None"),
          "Calls `callback()` in stream order. Its exception is raised by the next `synchronize`.")
      .def("is_done", &Stream::is_done, WithoutGil())
      .def("synchronize", &Stream::synchronize, WithoutGil(),
           "Waits, and raises the first error of queued work.")
      .def("__enter__",
           [](const Stream& self) {
             enter_context(self);
             return self;
           })
      .def(
          "__exit__", [](const Stream&, const nb::args&) { leave_context(); },
          nb::sig(kExitSignature))
      // NOLINTNEXTLINE(misc-redundant-expression): nanobind's way to name the operator.
      .def(nb::self == nb::self, nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__hash__", [](const Stream& self) { return std::hash<const void*>()(&self.impl()); })
      .def("__repr__", [](const Stream& self) {
        return fmt::format("<Stream '{}' on {}>", self.name(), self.device().name());
      });

  nb::class_<Context>(module, "ForeignContext",
                      "Like `with stream:`, on PyTorch's current stream and with its allocator.")
      .def(
          "__init__",
          [](Context* self, const Stream& on, nb::callable allocate, nb::callable free) {
            new (self) Context(
                on, std::make_shared<ForeignAllocator>(std::move(allocate), std::move(free)));
          },
          nb::sig(
              "def __init__(self, stream: Stream, allocate: collections.abc.Callable[[int], int], "
              "free: collections.abc.Callable[[int], object], /) -> None"))
      .def("__enter__", enter_foreign_context)
      .def(
          "__exit__", [](const Context&, const nb::args&) { leave_context(); },
          nb::sig(kExitSignature));
}

}  // namespace

void bind_runtime(nb::module_& module) {
  nb::class_<Device> device(module, "Device", "The CPU, or one GPU.");
  nb::class_<Stream> stream(
      module, "Stream",
      "A queue of work, asynchronous on the CPU too. Inside `with stream:` this thread's ops on "
      "its device are queued on it.");
  bind_memory(module);
  bind_devices(module, device);
  bind_streams(module, stream);
}

}  // namespace skerry::python
