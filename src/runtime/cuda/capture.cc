#include "runtime/cuda/capture.h"

#include <tuple>
#include <utility>

#include "runtime/cuda/calls.h"
#include "runtime/cuda/cleanup.h"

namespace skerry::detail {
namespace {

constexpr std::string_view kOp = "graph capture";

using Owner = std::shared_ptr<const void>;

// CUDA calls this where no call of CUDA is allowed.
void CUDART_CB let_go(void* owner) {
  postpone([held = std::unique_ptr<Owner>(static_cast<Owner*>(owner))] {});
}

}  // namespace

std::optional<Capture> Capture::of(const Device& device, cudaStream_t stream) {
  if (stream == cudaStreamLegacy) return std::nullopt;
  const CurrentDevice current(device);
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  unsigned long long id = 0;
  cudaGraph_t graph = nullptr;
  // A fault of the device is for the call that follows to report.
  if (cudaStreamGetCaptureInfo(stream, &status, &id, &graph) != cudaSuccess) {
    cudaGetLastError();
    return std::nullopt;
  }
  if (status == cudaStreamCaptureStatusNone) return std::nullopt;
  return status == cudaStreamCaptureStatusActive ? Capture{stream, id, graph}
                                                 : Capture{stream, 0, nullptr};
}

void Capture::retain(std::shared_ptr<const void> owner) const {
  if (graph == nullptr) return;
  auto held = std::make_unique<Owner>(std::move(owner));
  cudaUserObject_t object = nullptr;
  check_cuda(cudaUserObjectCreate(&object, held.get(), let_go, 1, cudaUserObjectNoDestructorSync),
             kOp);
  std::ignore = held.release();
  check_cuda(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove), kOp);
}

}  // namespace skerry::detail
