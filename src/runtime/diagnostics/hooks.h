// What the runtime tells the diagnostics. Each hook does nothing while its diagnostic is off.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "runtime/backend.h"
#include "skerry/runtime/operation.h"

namespace skerry::detail {

enum class Diagnostic : unsigned { kLeaks = 1, kRaces = 2, kTrace = 4 };

inline bool is_on(Diagnostic diagnostic) {
  return (active_diagnostics.load(std::memory_order_relaxed) & static_cast<unsigned>(diagnostic)) !=
         0;
}

void switch_diagnostic(Diagnostic diagnostic, bool on);

void on_allocate(const Stream& stream, const void* data, int64_t bytes) noexcept;
void on_free(const Stream& stream, const void* data, int64_t bytes) noexcept;

// leaks.cc

void record_allocation(const Device& device, const void* data, int64_t bytes);
void forget_allocation(const void* data);
void report_leaks();

// races.cc

/// Checks the accesses of an operation against earlier ones, and remembers them.
void check_accesses(const Stream& stream, std::string_view name, std::span<const Access> accesses);

/// Checks a free as a write, and forgets the memory, whose next owner starts afresh.
void check_free(const Stream& stream, const void* data, int64_t bytes);

/// Forgets memory that its owner outside Skerry is taking back.
void forget_accesses(const void* data, int64_t bytes);

/// The work that comes before the present end of a stream, or of all streams of a device.
std::shared_ptr<const Clock> clock_of(const Stream& stream);
std::shared_ptr<const Clock> clock_of(const Device& device);

/// From now on `stream`, or everything, comes after the work of `clock`.
void stream_has_seen(const Stream& stream, const std::shared_ptr<const Clock>& clock);
void host_has_seen(const std::shared_ptr<const Clock>& clock);

/// From now on every free comes after it. Other accesses are still checked, since it is mere timing
/// that a stream has got this far.
void frees_have_seen(const std::shared_ptr<const Clock>& clock);

// trace.cc

/// A new number for a stream or a host thread.
uint64_t new_lane();

/// Null while nobody listens. `end_span` deletes it.
TraceSpan* begin_span(const Stream& stream, std::string_view name, int64_t bytes);
void end_span(TraceSpan* span) noexcept;

/// Shows its own life in traces as a wait of this thread.
class HostWait {
 public:
  HostWait(std::string_view name, const Device& device, std::string_view stream);
  HostWait(const HostWait&) = delete;
  HostWait& operator=(const HostWait&) = delete;
  ~HostWait() { end_span(span_); }

 private:
  TraceSpan* span_ = nullptr;
};

}  // namespace skerry::detail
