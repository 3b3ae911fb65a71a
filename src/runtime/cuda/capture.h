// Streams whose work is being recorded in a CUDA graph, and not run.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "skerry/runtime/device.h"

namespace skerry::detail {

struct Capture {
  /// Nothing unless the stream is being captured.
  static std::optional<Capture> of(const Device& device, cudaStream_t stream);

  /// Holds `owner` until the graph, its instances and their launches have all gone.
  void retain(std::shared_ptr<const void> owner) const;

  cudaStream_t stream;
  uint64_t id;
  cudaGraph_t graph;  ///< Null once the capture has failed.
};

/// While it lives, this thread may allocate, free and query outside a capture that is under way.
/// Otherwise CUDA would take such a call for a mistake, and void that capture.
class BesideCapture {
 public:
  BesideCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  BesideCapture(const BesideCapture&) = delete;
  BesideCapture& operator=(const BesideCapture&) = delete;
  ~BesideCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

}  // namespace skerry::detail
