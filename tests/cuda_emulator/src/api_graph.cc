// Runtime calls: stream capture, graphs and their user objects.
#include <utility>

#include "cuda_runtime_api.h"
#include "runtime.h"

using namespace skerry::emulator;

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return stream_call(stream, [&](Runtime& runtime, Stream& target) {
    if (target.kind == Stream::Kind::kLegacy) return cudaErrorStreamCaptureUnsupported;
    if (target.capture != nullptr) return cudaErrorIllegalState;
    auto* handle = to_handle<cudaGraph_t>(runtime.next_handle++);
    runtime.graphs[handle] = std::make_shared<Graph>();
    target.capture = std::make_shared<Capture>(
        Capture{handle, runtime.graphs[handle], target.id, mode, std::this_thread::get_id()});
    runtime.captures.push_back(target.capture);
    return cudaSuccess;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return device_call([&](Runtime& runtime) {
    const Stream* target = runtime.find_stream(stream);
    if (target == nullptr) return cudaErrorInvalidResourceHandle;
    const std::shared_ptr<Capture> capture = target->capture;
    if (capture == nullptr || capture->origin != target->id) return cudaErrorIllegalState;
    runtime.queue.end_capture(*capture);
    std::erase(runtime.captures, capture);
    capture->graph = nullptr;
    if (!capture->is_void) return store(graph, capture->handle);
    runtime.graphs.erase(capture->handle);
    store(graph, nullptr);
    return cudaErrorStreamCaptureInvalidated;
  });
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph) {
  return device_call([&](Runtime& runtime) {
    const Stream* target = runtime.find_stream(stream);
    if (target == nullptr) return cudaErrorInvalidResourceHandle;
    const Capture* capture = target->capture.get();
    if (capture == nullptr) return store(status, cudaStreamCaptureStatusNone);
    if (capture->is_void) return store(status, cudaStreamCaptureStatusInvalidated);
    if (id != nullptr) *id = to_id(capture->handle);
    if (graph != nullptr) *graph = capture->handle;
    return store(status, cudaStreamCaptureStatusActive);
  });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return host_call([&](Runtime&) {
    if (mode == nullptr) return cudaErrorInvalidValue;
    std::swap(*mode, host_thread().capture_mode);
    return cudaSuccess;
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* instance, cudaGraph_t graph,
                                 unsigned long long flags) {
  return device_call([&](Runtime& runtime) {
    if (!runtime.graphs.contains(graph) || flags != 0) return cudaErrorInvalidValue;
    auto* handle = to_handle<cudaGraphExec_t>(runtime.next_handle++);
    runtime.instances[handle] = std::make_shared<Graph>(*runtime.graphs[graph]);
    return store(instance, handle);
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream) {
  return stream_call(stream, [&](Runtime& runtime, Stream& target) {
    if (!runtime.instances.contains(instance)) return cudaErrorInvalidValue;
    ++runtime.counts.launches;
    runtime.queue.enqueue(target, OperationKind::kDeviceWork,
                          [graph = runtime.instances[instance]](const Moment& moment) {
                            for (const auto& node : graph->nodes) node(moment);
                          });
    return cudaSuccess;
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return device_call([&](Runtime& runtime) {
    return runtime.graphs.erase(graph) != 0 ? cudaSuccess : cudaErrorInvalidValue;
  });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) {
  return device_call([&](Runtime& runtime) {
    return runtime.instances.erase(instance) != 0 ? cudaSuccess : cudaErrorInvalidValue;
  });
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t* object, void* pointer, cudaHostFn_t destroy,
                                 unsigned references, unsigned flags) {
  return device_call([&](Runtime& runtime) {
    if (object == nullptr || flags != cudaUserObjectNoDestructorSync) return cudaErrorInvalidValue;
    if (references != 1) die("a user object is emulated with one reference only");
    *object = to_handle<cudaUserObject_t>(runtime.next_handle++);
    runtime.user_objects[*object] = std::shared_ptr<void>(
        pointer, [destroy](void* held) { Queue::as_host_callback([&] { destroy(held); }); });
    return cudaSuccess;
  });
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object,
                                      unsigned references, unsigned flags) {
  return device_call([&](Runtime& runtime) {
    if (!runtime.graphs.contains(graph) || !runtime.user_objects.contains(object)) {
      return cudaErrorInvalidValue;
    }
    if (references != 1 || flags != cudaGraphUserObjectMove) {
      die("a graph is emulated to take over a user object's one reference only");
    }
    runtime.graphs[graph]->user_objects.push_back(runtime.user_objects.extract(object).mapped());
    return cudaSuccess;
  });
}
