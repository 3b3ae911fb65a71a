// Leak records, the race check and traces. `SKERRY_CHECK=leaks,races` and `SKERRY_TRACE=file.json`
// switch them on for a whole run.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "skerry/base/api.h"

namespace skerry {

struct LiveAllocation {
  const void* data = nullptr;
  int64_t bytes = 0;
  std::string device;
  std::string stack;  ///< The calls that allocated it, one on a line.
};

/// While on, buffers and tensors are recorded, and those still alive at exit are listed on stderr.
/// Switching it off forgets them.
SKERRY_API void set_leak_check(bool on);

/// The recorded allocations that are still alive, oldest first.
SKERRY_API std::vector<LiveAllocation> live_allocations();

/// Two operations that touch the same bytes, one of them writing, with nothing to order them.
struct Race {
  struct Side {
    std::string operation;
    std::string stream;
    bool writes = false;
  };

  Side earlier;  ///< By the time of the call that queued it.
  Side later;
  const void* data = nullptr;  ///< The bytes that both touch.
  int64_t bytes = 0;
  std::string message;  ///< All of the above, in a sentence.
};

/// While on, each race is printed on stderr when its second operation is queued. The check goes by
/// waits and synchronisations, not by timing, so it finds a race on every run.
SKERRY_API void set_race_check(bool on);

/// The races found since the last call, each pair of operations and streams once.
SKERRY_API std::vector<Race> take_races();

/// An operation on a stream, or the host's wait for one.
struct TraceEvent {
  uint64_t id = 0;  ///< Ties the notifications about one operation together.
  std::string name;
  std::string device;
  std::string stream;
  int64_t bytes = 0;  ///< Of all the memory that the operation declared.

  /// Work with one `lane` never overlaps: it is a stream, or a host thread that waits or runs work
  /// inline.
  uint64_t lane = 0;
  std::string lane_name;
};

/// Hears of each operation. Calls come from any thread, and must neither throw nor call Skerry.
class SKERRY_API TraceListener {
 public:
  using Time = std::chrono::steady_clock::time_point;

  virtual ~TraceListener() = default;

  /// The operation is about to be queued.
  virtual void on_submit(const TraceEvent& /*event*/) {}

  /// The operation has run. On CUDA the times are those of host callbacks on either side of it.
  virtual void on_complete(const TraceEvent& /*event*/, Time /*begin*/, Time /*end*/) {}
};

SKERRY_API void add_trace_listener(std::shared_ptr<TraceListener> listener);

/// The listener still hears the completion of operations that were submitted before this.
SKERRY_API void remove_trace_listener(const std::shared_ptr<TraceListener>& listener);

/// A listener that writes a timeline for Perfetto, in the Trace Event JSON format. The file is
/// complete once the listener has been destroyed. Throws `ValueError` if it cannot be created.
SKERRY_API std::shared_ptr<TraceListener> make_timeline_writer(const std::string& path);

}  // namespace skerry
