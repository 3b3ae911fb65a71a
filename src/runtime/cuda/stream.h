// Streams of a CUDA device.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "runtime/backend.h"

namespace skerry::detail {

class CudaStream final : public StreamImpl, public std::enable_shared_from_this<CudaStream> {
 public:
  /// Destroys `handle` at its own end if it is `owned`.
  CudaStream(Device& device, std::string label, cudaStream_t handle, bool owned);
  ~CudaStream() override;

  void* native() const override { return handle_; }
  bool is_capturing() const override;

  void enqueue(Task task) override;
  void keep_alive(std::shared_ptr<const void> owner) override;
  std::shared_ptr<EventImpl> record(bool timing) override;
  void wait(std::shared_ptr<EventImpl> event) override;
  bool is_done() override;
  void synchronize() override;

  void copy(BufferView<const std::byte> source, BufferView<std::byte> destination) override;
  void fill8(void* destination, int64_t bytes, uint8_t value) override;
  void fill32(uint32_t* destination, int64_t words, uint32_t value) override;

 private:
  Device& device() const { return *id.device; }

  /// Throws in a capture, before CUDA would void it.
  void check_running(std::string_view op) const;

  cudaStream_t handle_;
  const bool owned_;
  std::mutex hold_mutex_;  // Keeps what is held in the order of its markers.
};

/// Queues the kernel behind `fill32`. It is in fill.cu, so that nvcc compiles nothing else.
void launch_fill32(const Stream& stream, uint32_t* destination, int64_t words, uint32_t value);

}  // namespace skerry::detail
