// Ctrl-C during a long call.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <chrono>

#include "base/interrupt.h"
#include "bindings/gil.h"

namespace skerry::python {

/// Calls `work()`, without the GIL, and runs Python's signal handlers between its steps. What they
/// raise stops it.
template <class Work>
auto until_signal(Work work) {
  // Python runs handlers in the main thread alone, and any other would wait for the GIL in vain.
  if (gettid() != getpid()) return work();
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::milliseconds kPause(100);
  Clock::time_point due = Clock::now() + kPause;
  const auto check = [&] {
    if (Clock::now() < due) return;
    const HoldGil hold;
    if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
    due = Clock::now() + kPause;
  };
  const Interruptible scope(check);
  return work();
}

}  // namespace skerry::python
