// Runtime calls: streams and events.
#include <chrono>

#include "cuda_runtime_api.h"
#include "runtime.h"

using namespace skerry::emulator;

namespace {

Event* find_event(Runtime& runtime, cudaEvent_t handle) {
  const auto entry = runtime.events.find(handle);
  return entry == runtime.events.end() ? nullptr : &entry->second;
}

// An event that was never recorded waits for nothing.
Clock recorded_work(const Event& event) { return event.record ? event.record->work : Clock{}; }

cudaError_t query(Runtime& runtime, const Clock& work) {
  if (cudaError_t error = runtime.check_beside_captures()) return error;
  return runtime.queue.poll(work) ? runtime.queue.fault() : cudaErrorNotReady;
}

}  // namespace

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return device_call([&](Runtime& runtime) {
    if (stream == nullptr || flags > cudaStreamNonBlocking) return cudaErrorInvalidValue;
    const auto kind =
        flags == cudaStreamNonBlocking ? Stream::Kind::kNonBlocking : Stream::Kind::kBlocking;
    *stream = to_handle<cudaStream_t>(runtime.queue.create_stream(host_thread().device, kind).id);
    return cudaSuccess;
  });
}

// A priority is only a hint.
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return device_call([&](Runtime&) {
    if (least != nullptr) *least = 0;
    if (greatest != nullptr) *greatest = -5;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return stream_call(stream, [&](Runtime& runtime, Stream& target) {
    if (to_id(stream) != target.id) return cudaErrorInvalidResourceHandle;  // A default stream.
    runtime.queue.destroy_stream(target);
    return cudaSuccess;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return host_call([&](Runtime& runtime) {
    const Stream* target = runtime.find_stream(stream);
    if (target == nullptr) return cudaErrorInvalidResourceHandle;
    if (target->capture) return refuse(*target->capture);
    return runtime.synchronize(runtime.queue.work_of(*target));
  });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return host_call([&](Runtime& runtime) {
    const Stream* target = runtime.find_stream(stream);
    if (target == nullptr) return cudaErrorInvalidResourceHandle;
    if (target->capture) return refuse(*target->capture);
    return query(runtime, runtime.queue.work_of(*target));
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return stream_call(stream, [&](Runtime& runtime, Stream& target) {
    const Event* state = find_event(runtime, event);
    if (state == nullptr) return cudaErrorInvalidResourceHandle;
    if (flags != cudaEventWaitDefault) return cudaErrorInvalidValue;
    if (state->capture) {
      if (state->capture->graph == nullptr) return cudaErrorInvalidValue;  // It has ended.
      target.capture = state->capture;
      return cudaSuccess;
    }
    if (target.capture) return refuse(*target.capture, cudaErrorStreamCaptureIsolation);
    target.tail.join(recorded_work(*state));
    runtime.queue.enqueue(target, OperationKind::kBookkeeping, nullptr);
    return cudaSuccess;
  });
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback,
                                  void* user_data, unsigned flags) {
  return stream_call(stream, [&](Runtime& runtime, Stream& target) {
    if (callback == nullptr || flags != 0) return cudaErrorInvalidValue;
    if (target.capture) return refuse(*target.capture);
    runtime.queue.enqueue(target, OperationKind::kHostCallback,
                          [&runtime, stream, callback, user_data](const Moment&) {
                            callback(stream, runtime.queue.fault(), user_data);
                          });
    return cudaSuccess;
  });
}

cudaError_t cudaStreamGetDevice(cudaStream_t stream, int* device) {
  return stream_call(stream, [&](Runtime&, const Stream& target) {
    return target.capture ? refuse(*target.capture) : store(device, target.device);
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return device_call([&](Runtime& runtime) {
    if (event == nullptr || flags > (cudaEventBlockingSync | cudaEventDisableTiming)) {
      return cudaErrorInvalidValue;
    }
    *event = to_handle<cudaEvent_t>(runtime.next_handle++);
    runtime.events[*event] = {host_thread().device, (flags & cudaEventDisableTiming) == 0, nullptr};
    return cudaSuccess;
  });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return stream_call(stream, [&](Runtime& runtime, Stream& target) {
    Event* state = find_event(runtime, event);
    if (state == nullptr || state->device != target.device) return cudaErrorInvalidResourceHandle;
    state->capture = target.capture;
    if (target.capture) return cudaSuccess;
    const auto record = std::make_shared<Event::Record>();
    const auto stamp = [record](const Moment&) { record->time = std::chrono::steady_clock::now(); };
    record->work = runtime.queue.enqueue(target, OperationKind::kBookkeeping, stamp).past;
    state->record = record;
    return cudaSuccess;
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return host_call([&](Runtime& runtime) {
    const Event* state = find_event(runtime, event);
    if (state == nullptr) return cudaErrorInvalidResourceHandle;
    if (state->capture) return refuse(*state->capture, cudaErrorCapturedEvent);
    return query(runtime, recorded_work(*state));
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return host_call([&](Runtime& runtime) {
    const Event* state = find_event(runtime, event);
    if (state == nullptr) return cudaErrorInvalidResourceHandle;
    if (state->capture) return refuse(*state->capture, cudaErrorCapturedEvent);
    return runtime.synchronize(recorded_work(*state));
  });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return device_call([&](Runtime& runtime) {
    const Event* first = find_event(runtime, start);
    const Event* last = find_event(runtime, end);
    for (const Event* event : {first, last}) {
      if (event == nullptr || !event->timed || !event->record || event->device != first->device) {
        return cudaErrorInvalidResourceHandle;
      }
    }
    if (!runtime.queue.has_run(first->record->work) || !runtime.queue.has_run(last->record->work)) {
      return cudaErrorNotReady;
    }
    const std::chrono::duration<float, std::milli> span = last->record->time - first->record->time;
    return store(milliseconds, span.count());
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return device_call([&](Runtime& runtime) {
    return runtime.events.erase(event) != 0 ? cudaSuccess : cudaErrorInvalidResourceHandle;
  });
}
