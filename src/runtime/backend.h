// What a platform implements beside `Platform`, `Device` and `MemoryPool`. Arguments have been
// checked, and the diagnostics told, before any of this is called.
#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <string>

#include "skerry/base/function.h"
#include "skerry/runtime/buffer.h"
#include "skerry/runtime/device.h"
#include "skerry/runtime/stream.h"

namespace skerry::detail {

struct Clock;

class EventImpl {
 public:
  EventImpl(Device& owner, bool timed) : device(owner), timing(timed) {}
  virtual ~EventImpl() = default;

  virtual bool is_done() = 0;
  virtual void synchronize() = 0;

  /// Both are finished timing events of one device.
  virtual double seconds_since(EventImpl& start) = 0;

  Device& device;
  const bool timing;
  std::shared_ptr<const Clock> clock;  ///< What the event comes after, for the race check.
};

/// Which stream something happened on. It can outlive the stream.
struct StreamId {
  Device* device;
  uint64_t number;
};

class StreamImpl {
 public:
  /// An empty `label` gives a name from the device and the stream's number.
  StreamImpl(Device& device, std::string label);
  virtual ~StreamImpl() = default;

  virtual bool is_inline() const { return false; }
  virtual bool is_capturing() const { return false; }
  virtual void* native() const { return nullptr; }

  /// Runs `task` on the host in stream order, through `run_queued`.
  virtual void enqueue(Task task) = 0;
  virtual void keep_alive(std::shared_ptr<const void> owner) = 0;

  virtual std::shared_ptr<EventImpl> record(bool timing) = 0;

  /// The event may be of any platform.
  virtual void wait(std::shared_ptr<EventImpl> event) = 0;

  virtual bool is_done() = 0;
  virtual void synchronize() = 0;

  // Sizes are positive.
  virtual void copy(BufferView<const std::byte> source, BufferView<std::byte> destination) = 0;
  virtual void fill8(void* destination, int64_t bytes, uint8_t value) = 0;
  virtual void fill32(uint32_t* destination, int64_t words, uint32_t value) = 0;

  const StreamId id;
  const std::string name;
};

/// Runs a task that was queued on `stream`, and keeps its exception for the next `synchronize`.
void run_queued(StreamId stream, Task& task) noexcept;

/// Whether this thread is inside `run_queued`.
bool in_queued_task();

/// Keeps `error` for the next `synchronize`, unless the stream already has one.
void defer_error(StreamId stream, std::exception_ptr error);

/// Throws and forgets a kept error of one stream, or of any stream of a device.
void throw_deferred_error(StreamId stream);
void throw_deferred_error(const Device& device);

/// A handle on an object that is never destroyed. Copying it touches no reference count.
template <class T>
std::shared_ptr<T> unowned(T& object) {
  return {std::shared_ptr<void>(), &object};
}

/// Defined by cpu/, and by cuda/ or no_cuda.cc.
Platform& cpu_platform();
Platform& cuda_platform();

}  // namespace skerry::detail
