// What only CUDA streams and devices do. This file is compiled without device code.
#include <cuda_runtime_api.h>
#include <gmock/gmock.h>

#include <thread>
#include <vector>

#include "skerry/runtime/for_range.h"
#include "skerry/tensor.h"
#include "support/buffers.h"
#include "support/errors.h"
#include "support/gate.h"

namespace skerry::testing {
namespace {

class Cuda : public ::testing::Test {
 protected:
  void SetUp() override {
    if (platform.device_count() == 0) GTEST_SKIP() << "no GPU: " << platform.unavailable_reason();
  }

  Device& gpu() { return platform.device(0); }
  Device& last_gpu() { return platform.device(platform.device_count() - 1); }

  Platform& platform = find_platform("cuda");
};

TEST_F(Cuda, DefaultStreamIsTheLegacyOneAndHoldsBackNoOther) {
  const Stream& legacy = gpu().default_stream();
  EXPECT_EQ(legacy.native(), cudaStreamLegacy);
  EXPECT_TRUE(Stream::adopt(gpu(), nullptr) == legacy);
  EXPECT_TRUE(Stream::adopt(gpu(), cudaStreamLegacy) == legacy);
  const Stream stream(gpu());
  Gate gate(legacy);
  stream.record().synchronize();
  gate.open();
  legacy.synchronize();
}

TEST_F(Cuda, AdoptsAHandleAsOneStreamAndLeavesItAlive) {
  cudaStream_t handle = nullptr;
  ASSERT_EQ(cudaStreamCreateWithFlags(&handle, cudaStreamNonBlocking), cudaSuccess);
  {
    const Stream stream = Stream::adopt(gpu(), handle);
    EXPECT_EQ(stream.native(), handle);
    EXPECT_TRUE(stream == Stream::adopt(gpu(), handle));
    EXPECT_EQ(download(stream, upload(stream, counting(3))), counting(3));
    stream.add_callback([] { throw IndexError("kept"); });
  }
  EXPECT_ERROR(IndexError, "kept", Stream::adopt(gpu(), handle).synchronize());
  if (last_gpu() != gpu()) {
    EXPECT_ERROR(ValueError, "got one of cuda:0", Stream::adopt(last_gpu(), handle));
  }
  EXPECT_EQ(cudaStreamDestroy(handle), cudaSuccess);

  const Stream ours(gpu());
  EXPECT_TRUE(Stream::adopt(gpu(), ours.native()) == ours);
}

TEST_F(Cuda, TellsPerThreadStreamsApart) {
  const Stream here = Stream::adopt(gpu(), cudaStreamPerThread);
  EXPECT_TRUE(here == Stream::adopt(gpu(), cudaStreamPerThread));
  std::thread([&] { EXPECT_FALSE(here == Stream::adopt(gpu(), cudaStreamPerThread)); }).join();
}

TEST_F(Cuda, LeavesTheCallersDeviceAndLastErrorAlone) {
  ASSERT_EQ(cudaSetDevice(last_gpu().ordinal()), cudaSuccess);
  cudaGetLastError();
  for (const Stream& stream : {gpu().default_stream(), Stream(gpu())}) {
    Buffer<int> buffer(stream, 2);
    fill32(stream, buffer, 3);
    EXPECT_EQ(download(stream, buffer), (std::vector{3, 3}));
    std::vector<int> host(4096);
    const HostRegistration pinned(gpu(), view_of(host).as_bytes());
    EXPECT_ERROR(ValueError, "pinned already", HostRegistration(gpu(), view_of(host).as_bytes()));
    gpu().synchronize();
  }
  int current = -1;
  cudaGetDevice(&current);
  EXPECT_EQ(current, last_gpu().ordinal());
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  cudaSetDevice(0);
}

#if CUDART_VERSION >= 12050
TEST_F(Cuda, UsingAnotherGpuGivesAThreadNoContextOnTheFirst) {
  if (last_gpu() == gpu()) GTEST_SKIP() << "needs two GPUs";
  void* address = nullptr;
  ASSERT_EQ(cudaGetDriverEntryPointByVersion("cuCtxGetCurrent", &address, 12000, cudaEnableDefault),
            cudaSuccess);
  const auto has_context = [&] {
    void* context = nullptr;
    EXPECT_EQ(reinterpret_cast<int (*)(void**)>(address)(&context), 0);
    return context != nullptr;
  };
  std::thread([&] {
    for (Device* device : {&last_gpu(), &last_gpu(), &gpu()}) {
      const Stream stream(*device);
      EXPECT_EQ(download(stream, upload(stream, counting(3))), counting(3));
      EXPECT_EQ(has_context(), *device == gpu());
    }
  }).join();
}
#endif

TEST_F(Cuda, RecoversWhenTheDeviceIsFull) {
  const Buffer<char> held(gpu(), 1 << 20);
  MemoryPool& pool = gpu().pool();
  const int64_t limit = pool.memory_limit();
  pool.set_memory_limit(INT64_MAX);  // So that the refusal is the driver's.
  EXPECT_ERROR(MemoryError, "no room", Buffer<char>(gpu(), gpu().description().memory_bytes));
  pool.set_memory_limit(limit);
  EXPECT_EQ(pool.stats().bytes_in_use, 1 << 20);
  EXPECT_EQ(Tensor::zeros(gpu(), {2}, DType::kInt32).to_vector<int>(), (std::vector{0, 0}));
}

TEST_F(Cuda, RefusesACudaCallInACallback) {
  const Stream stream(gpu());
  stream.add_callback([&] { Buffer<int>(stream, 1); });
  EXPECT_ERROR(DeviceError, "inside a cuda stream's callback", stream.synchronize());
  stream.add_callback([&] { stream.record(); });
  EXPECT_ERROR(DeviceError, "inside a cuda stream's callback", stream.synchronize());
}

TEST_F(Cuda, HoldsALoanThatEndsInACallback) {
  const Stream stream(gpu());
  const auto owner = std::make_shared<int>();
  Tensor loan = Tensor::wrap({.shape = {0}, .stream = stream, .owner = owner});
  stream.add_callback([&] { loan = {}; });
  stream.synchronize();
  EXPECT_EQ(owner.use_count(), 1);
}

TEST_F(Cuda, LetsGoOfOwnersWithoutASynchronisation) {
  const Stream stream(gpu());
  const auto owner = std::make_shared<int>();
  Gate gate(stream);
  stream.keep_alive(owner);
  gate.open();
  ASSERT_EQ(cudaStreamSynchronize(static_cast<cudaStream_t>(stream.native())), cudaSuccess);
  EXPECT_EQ(owner.use_count(), 2);
  const Buffer<int> later(stream, 1);
  EXPECT_EQ(owner.use_count(), 1);
}

TEST_F(Cuda, RefusesMemoryAndStreamsOfTheWrongPlatform) {
  const Stream& stream = gpu().default_stream();
  Buffer<int> buffer(stream, 1);
  std::vector<int> host(1);
  EXPECT_ERROR(ValueError, "needs a cuda stream", copy(cpu().default_stream(), buffer, host));
  EXPECT_ERROR(ValueError, "is on cpu", zero(stream, host));
  EXPECT_ERROR(ValueError, "got cuda:0", HostRegistration(gpu(), buffer.view().as_bytes()));
  EXPECT_ERROR(ValueError, "must be on cpu", cpu().pool().allocate(1, stream));
  EXPECT_ERROR(ValueError, "must be on cuda:0", gpu().pool().allocate(1, cpu().default_stream()));
  EXPECT_ERROR(ValueError, "one device",
               stream.record(true).seconds_since(cpu().default_stream().record(true)));
  EXPECT_ERROR(ValueError, "compiled as CUDA", for_range(stream, 1, [](int64_t) {}));
}

}  // namespace
}  // namespace skerry::testing
