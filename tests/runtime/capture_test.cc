// Streams and memory while a CUDA graph is being captured.
#include <memory>
#include <optional>
#include <vector>

#include "skerry/runtime/buffer.h"
#include "skerry/runtime/transfer.h"
#include "support/cuda_graph.h"
#include "support/devices.h"
#include "support/errors.h"

namespace skerry::testing {
namespace {

using CaptureTest = OnDevice;

TEST_P(CaptureTest, AGraphKeepsItsMemoryAndOwnersUntilItGoes) {
  const int64_t before = device.pool().stats().bytes_in_use;
  std::weak_ptr<int> watcher;
  {
    Buffer<int32_t> result;
    Buffer<int32_t> older(context, 4);
    fill32_async(stream, older, 7);
    const CudaGraph graph(stream, [&] {
      EXPECT_TRUE(stream.is_capturing());
      Buffer<int32_t> scratch(context, 4);
      result = Buffer<int32_t>(context, 4);
      copy_async(stream, older, scratch);
      copy_async(stream, scratch, result);
      older = {};
      const auto owner = std::make_shared<int>();
      watcher = owner;
      stream.keep_alive(owner);
    });
    EXPECT_FALSE(stream.is_capturing());
    for (int launch = 0; launch < 2; ++launch) {
      fill32_async(stream, result, 0);
      graph.launch();
      std::vector<int32_t> values(4);
      copy(stream, result, values);
      EXPECT_EQ(values, std::vector(4, 7));
      EXPECT_FALSE(watcher.expired());
    }
  }
  // CUDA lets go of a graph's objects in a thread of its own.
  while (!watcher.expired() || device.pool().stats().bytes_in_use > before) stream.synchronize();
}

TEST_P(CaptureTest, ScratchIsUsedAgainWithinACapture) {
  const CudaGraph graph(stream, [&] {
    const void* first = Buffer<float>(context, 100).data();
    Buffer<float> second(context, 90);
    EXPECT_EQ(second.data(), first);
    EXPECT_NE(Buffer<float>(context, 90).data(), first);
    fill8_async(stream, second.view(), 0);
  });
}

TEST_P(CaptureTest, WhatCannotBeCapturedIsRefusedAndLeavesTheCaptureWhole) {
  Buffer<int32_t> buffer(context, 1);
  std::vector<int32_t> host(1);
  const Stream other(device);
  const Event outside = other.record();
  const CudaGraph graph(stream, [&] {
    EXPECT_ERROR(ValueError, "is being captured", stream.synchronize());
    EXPECT_ERROR(ValueError, "is being captured", stream.add_callback([] {}));
    EXPECT_ERROR(ValueError, "is being captured", copy(stream, buffer, host));
    stream.wait(outside);
    fill32_async(Stream::adopt(device, stream.native()), buffer, 5);
  });
  graph.launch();
  copy(stream, buffer, host);
  EXPECT_EQ(host[0], 5);
}

SKERRY_TEST_ON(gpu_places(), CaptureTest);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(CaptureTest);

}  // namespace
}  // namespace skerry::testing
