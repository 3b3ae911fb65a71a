// Hands the runtime's news to the diagnostics that are on, and reads their environment variables.
#include "runtime/diagnostics/hooks.h"

#include <array>
#include <cstdlib>
#include <exception>
#include <sstream>
#include <string>

#include "base/check.h"
#include "base/environment.h"
#include "base/fork.h"
#include "skerry/runtime/diagnostics.h"

namespace skerry {
namespace detail {

std::atomic<unsigned> active_diagnostics{0};

void switch_diagnostic(Diagnostic diagnostic, bool on) {
  if (on) {
    active_diagnostics |= static_cast<unsigned>(diagnostic);
  } else {
    active_diagnostics &= ~static_cast<unsigned>(diagnostic);
  }
}

void on_allocate(const Stream& stream, const void* data, int64_t bytes) noexcept {
  record_allocation(stream.device(), data, bytes);
  // A write, because the block's last user may still be running on this stream.
  check_accesses(stream, "allocate", std::array{Access{data, bytes, true}});
}

void on_free(const Stream& stream, const void* data, int64_t bytes) noexcept {
  forget_allocation(data);
  check_free(stream, data, bytes);
}

}  // namespace detail

detail::TraceSpan* Operation::begin(const Stream& stream, std::string_view name,
                                    std::span<const Access> accesses) {
  detail::check_accesses(stream, name, accesses);
  int64_t bytes = 0;
  for (const Access& access : accesses) bytes += access.bytes;
  return detail::begin_span(stream, name, bytes);
}

void Operation::end(detail::TraceSpan* span) noexcept { detail::end_span(span); }

namespace {

/// Lives from before a program's globals until after them, so that those are not taken for leaks.
class WholeRun {
 public:
  // Nothing could catch an exception here, so a bad setting is reported and left out.
  WholeRun() {
    std::istringstream checks{std::string(environment("SKERRY_CHECK"))};
    for (std::string check; std::getline(checks >> std::ws, check, ',');) {
      if (check == "leaks") {
        set_leak_check(true);
      } else if (check == "races") {
        set_race_check(true);
      } else {
        warn("SKERRY_CHECK takes 'leaks' and 'races', got '{}'", check);
      }
    }
    if (const std::string path(environment("SKERRY_TRACE")); !path.empty()) {
      try {
        timeline_ = make_timeline_writer(path);
        add_trace_listener(timeline_);
      } catch (const Error& error) {
        warn("SKERRY_TRACE: {}", error.what());
      }
    }
  }

  WholeRun(const WholeRun&) = delete;
  WholeRun& operator=(const WholeRun&) = delete;

  ~WholeRun() {
    if (timeline_ != nullptr) remove_trace_listener(timeline_);
    if (!is_forked_child()) detail::report_leaks();
  }

 private:
  std::shared_ptr<TraceListener> timeline_;
};

[[gnu::init_priority(101)]] const WholeRun whole_run;

}  // namespace
}  // namespace skerry
