// Captures work in a CUDA graph, on a GPU or on the emulator.
#pragma once

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <functional>

#include "skerry/runtime/stream.h"

namespace skerry::testing {

class CudaGraph {
 public:
  /// In CUDA's strictest mode, which is PyTorch's default.
  CudaGraph(const Stream& stream, const std::function<void()>& queue)
      : stream_(static_cast<cudaStream_t>(stream.native())) {
    EXPECT_EQ(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal), cudaSuccess);
    EXPECT_NO_THROW(queue());
    cudaGraph_t graph = nullptr;
    EXPECT_EQ(cudaStreamEndCapture(stream_, &graph), cudaSuccess);
    EXPECT_EQ(cudaGraphInstantiate(&instance_, graph, 0), cudaSuccess);
    EXPECT_EQ(cudaGraphDestroy(graph), cudaSuccess);
  }
  CudaGraph(const CudaGraph&) = delete;
  CudaGraph& operator=(const CudaGraph&) = delete;
  ~CudaGraph() { EXPECT_EQ(cudaGraphExecDestroy(instance_), cudaSuccess); }

  void launch() const { EXPECT_EQ(cudaGraphLaunch(instance_, stream_), cudaSuccess); }

 private:
  cudaStream_t stream_;
  cudaGraphExec_t instance_ = nullptr;
};

}  // namespace skerry::testing
