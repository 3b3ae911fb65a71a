// Streams, events and timers.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "skerry/base/api.h"
#include "skerry/base/function.h"
#include "skerry/runtime/device.h"

namespace skerry {

class Event;

namespace detail {
class EventImpl;
}

struct StreamOptions {
  std::string name = {};  ///< Shown by the diagnostics. The default has the device and a number.
  bool high_priority = false;  ///< A hint to CUDA's scheduler.
};

/// A shared handle on a first-in, first-out queue of work. Any thread may use it. Work still runs
/// after the last handle has gone.
///
/// Errors follow one rule. A bad argument throws at the call. If queued work throws, later work
/// still runs, and the next `synchronize` of the stream or its device throws the first such error,
/// once. On the inline stream every call is also its own `synchronize`.
class SKERRY_API Stream {
 public:
  /// A new stream. It is asynchronous on the CPU too.
  explicit Stream(Device& device, const StreamOptions& options = {});

  /// Wraps a caller's `cudaStream_t`, which stays the caller's and must outlive the wrapper and all
  /// memory allocated through it. Null means the legacy default stream.
  static Stream adopt(Device& device, void* native);

  // Declaring these leaves no move, so that a handle is never empty.
  Stream(const Stream&) = default;
  Stream& operator=(const Stream&) = default;

  Device& device() const { return *device_; }
  const std::string& name() const;

  /// The `cudaStream_t`, or null on the CPU.
  void* native() const;

  /// Whether work runs in the calling thread, which is so for the CPU's default stream alone.
  bool is_inline() const { return is_inline_; }

  /// Whether its work is being recorded in a CUDA graph. Nothing may wait for it then, and what
  /// `keep_alive` holds lasts as long as the graph.
  bool is_capturing() const;

  /// Marks the end of the work queued so far. Timing makes a CUDA event slower.
  Event record(bool timing = false) const;

  /// Holds back later work until `event`, or the work queued so far on `other`, is done. A CUDA
  /// stream cannot wait for the CPU, so in that case the caller does.
  void wait(const Event& event) const;
  void wait(const Stream& other) const;

  /// Runs `callback` on the host in stream order. It must make no CUDA call, and wait for no work
  /// that was queued after it.
  void add_callback(Task callback) const;

  /// Holds `owner` until the work queued so far is done.
  void keep_alive(std::shared_ptr<const void> owner) const;

  /// Whether the work queued so far is done. Never waits.
  bool is_done() const;

  /// Waits for the work queued so far.
  void synchronize() const;

  bool operator==(const Stream& other) const;

  /// For back ends.
  explicit Stream(std::shared_ptr<detail::StreamImpl> impl);
  detail::StreamImpl& impl() const { return *impl_; }

 private:
  std::shared_ptr<detail::StreamImpl> impl_;
  Device* device_;
  bool is_inline_;
};

/// A point in a stream, from `Stream::record`. A default event marks nothing and counts as done.
class SKERRY_API Event {
 public:
  Event() = default;

  bool is_done() const;

  /// Waits for the point. Errors of queued work stay with their stream.
  void synchronize() const;

  /// Waits for both events, which must be timing events of one device.
  double seconds_since(const Event& start) const;

 private:
  friend class Stream;
  std::shared_ptr<detail::EventImpl> impl_;
};

/// Measures the time that a stream takes over the work queued between construction and `stop`.
class Timer {
 public:
  explicit Timer(const Stream& stream) : stream_(stream), start_(stream.record(true)) {}

  void stop() { stop_ = stream_.record(true); }

  /// Waits for the stop.
  double seconds() const { return stop_.seconds_since(start_); }

 private:
  Stream stream_;
  Event start_;
  Event stop_;
};

}  // namespace skerry
