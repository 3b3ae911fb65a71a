// Letting go of things whose destructors may call CUDA, without a thread: they wait in lists that
// later calls look through.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <utility>

#include "base/fork.h"
#include "runtime/backend.h"
#include "runtime/cuda/calls.h"
#include "runtime/cuda/capture.h"
#include "skerry/base/error.h"

namespace skerry::detail {

/// Holds `owner` until `marker`, the newest event of `stream`, is done.
void hold_until(StreamId stream, std::shared_ptr<EventImpl> marker,
                std::shared_ptr<const void> owner);

/// Runs and destroys `task` at the next clean-up. This alone may be called inside a callback.
void postpone(Task task);

/// Lets go of whatever is due, unless another thread is doing so.
void poll_cleanup();

/// The same, but waits for that thread, so that all that was due has gone on return.
void finish_cleanup();

/// Has the process wait for `device` and clean up before it exits, since a callback that outlived
/// `main` would run among dying globals.
void wait_at_exit(const Device& device);

/// Gives a CUDA resource back from a destructor: `release()` returns a `cudaError_t`, and is put
/// off inside a callback. Failures are dropped. A device fault is sticky, so the next call reports
/// it; when the runtime is unloading, or in a forked child, there is nothing left to give back.
template <class Release>
void release_on(const Device& device, Release release) noexcept {
  if (is_forked_child()) return;
  auto attempt = [&device, release = std::move(release)] {
    try {
      const CurrentDevice current(device);
      const BesideCapture beside;
      if (release() != cudaSuccess) cudaGetLastError();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): see above.
    }
  };
  if (InsideCudaCallback::is_now()) {
    postpone(std::move(attempt));
  } else {
    attempt();
  }
}

}  // namespace skerry::detail
