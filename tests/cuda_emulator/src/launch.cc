// Checks a launch, queues it, and walks its grid.
#include <numeric>
#include <utility>

#include "arguments.h"
#include "block.h"
#include "emulator/device_functions.h"
#include "isolation.h"
#include "runtime.h"
#include "shared_memory.h"

namespace skerry::emulator {
namespace {

bool fits(dim3 extents, unsigned width, unsigned height, unsigned depth) {
  return extents.x >= 1 && extents.y >= 1 && extents.z >= 1 && extents.x <= width &&
         extents.y <= height && extents.z <= depth;
}

uint64_t volume(dim3 extents) { return uint64_t{extents.x} * extents.y * extents.z; }

cudaError_t check_shape(const LaunchShape& shape) {
  if (!fits(shape.grid, kMaxGridWidth, kMaxGridHeightAndDepth, kMaxGridHeightAndDepth) ||
      !fits(shape.block, kMaxBlockThreads, kMaxBlockThreads, kMaxBlockDepth) ||
      volume(shape.block) > kMaxBlockThreads) {
    return cudaErrorInvalidConfiguration;
  }
  return shape.shared_bytes > kMaxSharedBytes ? cudaErrorInvalidValue : cudaSuccess;
}

using Reached = std::vector<std::shared_ptr<Allocation>>;

// Steps through the blocks by a random stride: a shuffle that needs no table.
void run_grid(const void* entry, const LaunchShape& shape, const Reached& reached,
              const std::function<void()>& body) {
  SharedMemory shared_memory(entry, shape.shared_bytes);
  gridDim = shape.grid;
  blockDim = shape.block;
  const uint64_t blocks = volume(shape.grid);
  uint64_t stride = 0;
  do {
    stride = Random::instance().below(blocks);
  } while (std::gcd(stride, blocks) != 1);
  uint64_t block = Random::instance().below(blocks);
  Isolation isolation(blocks > 1 ? reached : Reached());
  for (uint64_t done = 0; done < blocks; ++done, block = (block + stride) % blocks) {
    if (done == blocks / 2) isolation.hide_first_half();
    const uint64_t row = block / gridDim.x;
    blockIdx = {static_cast<unsigned>(block % gridDim.x), static_cast<unsigned>(row % gridDim.y),
                static_cast<unsigned>(row / gridDim.y)};
    shared_memory.poison_for_next_block();
    run_block(body);
  }
}

cudaError_t enqueue_on_device(cudaStream_t stream, const std::vector<Argument>& arguments,
                              std::function<void(const Reached&)> body) {
  return stream_call(stream, [&](Runtime& runtime, Stream& target) {
    const int device = target.device;
    if (device != host_thread().device) return cudaErrorInvalidResourceHandle;
    if (target.capture == nullptr) ++runtime.counts.launches;
    // The peers are copied: access enabled after the launch comes too late.
    runtime.queue.enqueue(target, OperationKind::kDeviceWork,
                          [&runtime, device, state = runtime.devices[device],
                           reached = check_arguments(runtime, arguments),
                           body = std::move(body)](const Moment& moment) {
                            runtime.memory.open_for_kernel(device, state.peers, moment);
                            body(reached);
                          });
    return cudaSuccess;
  });
}

}  // namespace

cudaError_t enqueue_kernel(const void* entry, const LaunchShape& shape, cudaStream_t stream,
                           const std::vector<Argument>& arguments, std::function<void()> body) {
  const cudaError_t error = entry == nullptr ? cudaErrorInvalidDeviceFunction : check_shape(shape);
  if (error != cudaSuccess) return device_call([&](Runtime&) { return error; });
  return enqueue_on_device(stream, arguments,
                           [entry, shape, body = std::move(body)](const Reached& reached) {
                             run_grid(entry, shape, reached, body);
                           });
}

cudaError_t enqueue_algorithm(cudaStream_t stream, const std::vector<Argument>& arguments,
                              std::function<void()> body) {
  return enqueue_on_device(stream, arguments, [body = std::move(body)](const Reached&) { body(); });
}

}  // namespace skerry::emulator
