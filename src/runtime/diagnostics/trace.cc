// Tells trace listeners when operations are submitted and when they ran.
#include <utility>

#include "base/check.h"
#include "base/fork.h"
#include "runtime/diagnostics/hooks.h"
#include "skerry/runtime/diagnostics.h"

namespace skerry {
namespace {

using Listeners = std::vector<std::shared_ptr<TraceListener>>;

struct Registry {
  ForkSafeMutex mutex;
  Listeners listeners;
};

std::atomic<uint64_t> last_lane{0};
std::atomic<uint64_t> last_event{0};

/// One operation, shared by the two tasks that stamp its beginning and its end.
struct Record {
  void complete() {
    const auto end = std::chrono::steady_clock::now();
    // Let go at once: on CUDA a task is destroyed later, and a writer closes its file only then.
    for (const auto& listener : std::exchange(listeners, {})) {
      listener->on_complete(event, begin, end);
    }
  }

  TraceEvent event;
  Listeners listeners;
  TraceListener::Time begin;
};

/// `lane` is the stream that runs the operation; without one, this thread does.
std::shared_ptr<Record> submit(TraceEvent event, const Stream* lane) {
  thread_local const uint64_t thread_lane = detail::new_lane();
  event.id = ++last_event;
  event.lane = lane != nullptr ? lane->impl().id.number : thread_lane;
  event.lane_name = lane != nullptr ? lane->name() : fmt::format("host thread {}", thread_lane);
  auto record = std::make_shared<Record>();
  record->event = std::move(event);
  {
    auto& registry = immortal<Registry>();
    const std::lock_guard lock(registry.mutex);
    record->listeners = registry.listeners;
  }
  for (const auto& listener : record->listeners) listener->on_submit(record->event);
  return record;
}

}  // namespace

namespace detail {

struct TraceSpan {
  Stream stream;
  std::shared_ptr<Record> record;
};

namespace {

TraceSpan* open_span(const Stream& stream, TraceEvent event) {
  auto record = submit(std::move(event), stream.is_inline() ? nullptr : &stream);
  stream.impl().enqueue([record] { record->begin = std::chrono::steady_clock::now(); });
  return new TraceSpan{stream, std::move(record)};
}

TraceEvent describe(std::string_view name, const Device& device, std::string_view stream) {
  TraceEvent event;
  event.name = name;
  event.device = device.name();
  event.stream = stream;
  return event;
}

}  // namespace

uint64_t new_lane() { return ++last_lane; }

TraceSpan* begin_span(const Stream& stream, std::string_view name, int64_t bytes) {
  if (!is_on(Diagnostic::kTrace)) return nullptr;
  TraceEvent event = describe(name, stream.device(), stream.name());
  event.bytes = bytes;
  return open_span(stream, std::move(event));
}

void end_span(TraceSpan* span) noexcept {
  if (span == nullptr) return;
  const std::unique_ptr<TraceSpan> owned(span);
  try {
    span->stream.impl().enqueue([record = span->record] { record->complete(); });
  } catch (...) {
    defer_error(span->stream.impl().id, std::current_exception());
  }
}

HostWait::HostWait(std::string_view name, const Device& device, std::string_view stream) {
  if (is_on(Diagnostic::kTrace)) {
    span_ = open_span(cpu().default_stream(), describe(name, device, stream));
  }
}

}  // namespace detail

void add_trace_listener(std::shared_ptr<TraceListener> listener) {
  if (listener == nullptr) fail("add_trace_listener", "listener must not be null");
  auto& registry = immortal<Registry>();
  const std::lock_guard lock(registry.mutex);
  registry.listeners.push_back(std::move(listener));
  detail::switch_diagnostic(detail::Diagnostic::kTrace, true);
}

void remove_trace_listener(const std::shared_ptr<TraceListener>& listener) {
  auto& registry = immortal<Registry>();
  const std::lock_guard lock(registry.mutex);
  std::erase(registry.listeners, listener);
  detail::switch_diagnostic(detail::Diagnostic::kTrace, !registry.listeners.empty());
}

}  // namespace skerry
