#include "runtime/cuda/stream.h"

#include <exception>
#include <tuple>
#include <utility>

#include "base/check.h"
#include "base/fork.h"
#include "runtime/cuda/calls.h"
#include "runtime/cuda/capture.h"
#include "runtime/cuda/cleanup.h"

namespace skerry::detail {
namespace {

/// The answer of a query. Not being ready is no failure.
bool is_ready(cudaError_t status, std::string_view op) {
  if (status == cudaErrorNotReady) return false;
  check_cuda(status, op);
  return true;
}

bool is_pageable(const void* host_memory) {
  cudaPointerAttributes attributes{};
  check_cuda(cudaPointerGetAttributes(&attributes, host_memory), "copy");
  return attributes.type == cudaMemoryTypeUnregistered;
}

class CudaEvent final : public EventImpl {
 public:
  /// The device is current.
  CudaEvent(Device& owner, bool timed) : EventImpl(owner, timed) {
    check_cuda(cudaEventCreateWithFlags(&handle, timed ? cudaEventDefault : cudaEventDisableTiming),
               "Stream.record");
  }

  ~CudaEvent() override {
    release_on(device, [event = handle] { return cudaEventDestroy(event); });
  }

  bool is_done() override {
    const CurrentDevice current(device);
    const BesideCapture beside;
    return is_ready(cudaEventQuery(handle), "Event.is_done");
  }

  void synchronize() override {
    {
      const CurrentDevice current(device);
      const BesideCapture beside;
      check_cuda(cudaEventSynchronize(handle), "Event.synchronize");
    }
    poll_cleanup();
  }

  double seconds_since(EventImpl& start) override {
    const CurrentDevice current(device);
    float milliseconds = 0;
    check_cuda(cudaEventElapsedTime(&milliseconds, static_cast<CudaEvent&>(start).handle, handle),
               "Event.seconds_since");
    return milliseconds / 1e3;
  }

  cudaEvent_t handle = nullptr;
  bool is_captured = false;
};

struct Callback {
  // Unlike cudaLaunchHostFunc's, this kind also runs after a device fault, so the task never leaks.
  static void CUDART_CB run(cudaStream_t /*handle*/, cudaError_t status, void* self) {
    std::unique_ptr<Callback> callback(static_cast<Callback*>(self));
    if (status == cudaSuccess) {
      const InsideCudaCallback inside;
      run_queued(callback->stream, callback->task);
    }
    postpone([finished = std::move(callback)] {});  // What it owns may need CUDA to go.
  }

  StreamId stream;
  Task task;
};

}  // namespace

CudaStream::CudaStream(Device& device, std::string label, cudaStream_t handle, bool owned)
    : StreamImpl(device, std::move(label)), handle_(handle), owned_(owned) {}

CudaStream::~CudaStream() {
  if (owned_) release_on(device(), [handle = handle_] { return cudaStreamDestroy(handle); });
}

bool CudaStream::is_capturing() const { return Capture::of(device(), handle_).has_value(); }

void CudaStream::check_running(std::string_view op) const {
  if (!is_capturing()) return;
  fail(op,
       "stream '{}' is being captured in a graph, and this call needs its results. Build plans and "
       "run each op once before the capture",
       name);
}

void CudaStream::enqueue(Task task) {
  check_running("Stream.add_callback");
  {
    const CurrentDevice current(device());
    auto callback = std::make_unique<Callback>(Callback{id, std::move(task)});
    check_cuda(cudaStreamAddCallback(handle_, Callback::run, callback.get(), 0),
               "Stream.add_callback");
    std::ignore = callback.release();
  }
  wait_at_exit(device());
  poll_cleanup();
}

// Destructors call this, so it has to work wherever one can run.
void CudaStream::keep_alive(std::shared_ptr<const void> owner) {
  if (is_forked_child()) return;  // The work is the parent's.
  if (InsideCudaCallback::is_now()) {
    return postpone([self = shared_from_this(), owner = std::move(owner)] {
      try {
        self->keep_alive(owner);
      } catch (...) {
        defer_error(self->id, std::current_exception());
      }
    });
  }
  if (const auto capture = Capture::of(device(), handle_)) return capture->retain(std::move(owner));
  try {
    if (is_done()) return;
    const std::lock_guard lock(hold_mutex_);
    hold_until(id, record(/*timing=*/false), std::move(owner));
  } catch (const Error&) {
    // Without a marker, only waiting makes it safe to let go.
    release_on(device(), [this] { return cudaStreamSynchronize(handle_); });
    throw;
  }
  wait_at_exit(device());
}

std::shared_ptr<EventImpl> CudaStream::record(bool timing) {
  const CurrentDevice current(device());
  auto event = std::make_shared<CudaEvent>(device(), timing);
  check_cuda(cudaEventRecord(event->handle, handle_), "Stream.record");
  event->is_captured = is_capturing();
  return event;
}

void CudaStream::wait(std::shared_ptr<EventImpl> event) {
  const CurrentDevice current(device());
  // A callback that blocked instead could hold up the callbacks of every other stream.
  if (event->device.type() != DeviceType::kCuda) return event->synchronize();
  const auto& own = static_cast<CudaEvent&>(*event);
  // A graph cannot wait for work outside it.
  if (!own.is_captured && is_capturing()) return event->synchronize();
  check_cuda(cudaStreamWaitEvent(handle_, own.handle, 0), "Stream.wait");
}

bool CudaStream::is_done() {
  check_running("Stream.is_done");
  bool done = false;
  {
    const CurrentDevice current(device());
    const BesideCapture beside;
    done = is_ready(cudaStreamQuery(handle_), "Stream.is_done");
  }
  poll_cleanup();
  return done;
}

void CudaStream::synchronize() {
  check_running("Stream.synchronize");
  cudaError_t status = cudaSuccess;
  {
    const CurrentDevice current(device());
    const BesideCapture beside;
    status = cudaStreamSynchronize(handle_);
  }
  finish_cleanup();
  check_cuda(status, "Stream.synchronize");
}

void CudaStream::copy(BufferView<const std::byte> source, BufferView<std::byte> destination) {
  const CurrentDevice current(device());
  const Device& from = source.device();
  const Device& to = destination.device();
  // Each launch of a graph would use the host's address again, long after this call.
  if ((from == cpu() || to == cpu()) && is_capturing() &&
      is_pageable(from == cpu() ? source.data() : destination.data())) {
    check_running("copy");
  }
  // Without peer access, only this form reaches the pool memory of another device.
  if (from != to && from != cpu() && to != cpu()) {
    return check_cuda(cudaMemcpyPeerAsync(destination.data(), to.ordinal(), source.data(),
                                          from.ordinal(), source.size(), handle_),
                      "copy");
  }
  check_cuda(
      cudaMemcpyAsync(destination.data(), source.data(), source.size(), cudaMemcpyDefault, handle_),
      "copy");
}

void CudaStream::fill8(void* destination, int64_t bytes, uint8_t value) {
  const CurrentDevice current(device());
  check_cuda(cudaMemsetAsync(destination, value, bytes, handle_), "fill8");
}

void CudaStream::fill32(uint32_t* destination, int64_t words, uint32_t value) {
  launch_fill32(Stream(unowned<StreamImpl>(*this)), destination, words, value);
}

}  // namespace skerry::detail
