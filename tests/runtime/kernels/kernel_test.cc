// Host functions and compiled-in kernels.
#include "skerry/runtime/kernel.h"

#include <algorithm>
#include <future>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "skerry/runtime/diagnostics.h"
#include "skerry/runtime/transfer.h"
#include "support/devices.h"
#include "support/errors.h"

#ifdef SKERRY_DEVICE_CODE
#include "skerry/cuda/compiled_in.cuh"
#endif

namespace skerry::testing {
namespace {

using Reverse = Kernel<const int*, int*, int64_t>;

int host_gains[2];

// Reverses each block's run of the input through shared memory, times gains[1].
void reverse_on_host(const HostBlock& block, const int* in, int* out, int64_t size) {
  const Dim3& grid = block.shape.grid;
  const int64_t threads = block.shape.block.x;
  const int64_t first =
      ((block.index.z * grid.y + block.index.y) * grid.x + block.index.x) * threads;
  auto* staged = reinterpret_cast<int*>(block.shared);
  for (int64_t t = 0; t < threads; ++t) staged[t] = first + t < size ? in[first + t] : 0;
  for (int64_t t = 0; t < threads && first + t < size; ++t) {
    out[first + t] = host_gains[1] * staged[threads - 1 - t];
  }
}

KernelSpec<const int*, int*, int64_t> host_only_reverse() {
  return {.name = "reverse", .host = reverse_on_host};
}

SymbolSpec<int> host_only_gains() { return {.name = "gains", .host = host_gains}; }

#ifdef SKERRY_DEVICE_CODE
__device__ int device_gains[2];

__global__ void reverse_on_device(const int* in, int* out, int64_t size) {
  const int64_t block = (int64_t{blockIdx.z} * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const int64_t i = block * blockDim.x + threadIdx.x;
  int* staged = cuda::dynamic_shared<int>();
  staged[threadIdx.x] = i < size ? in[i] : 0;
  __syncthreads();
  if (i < size) out[i] = device_gains[1] * staged[blockDim.x - 1 - threadIdx.x];
}
#endif

struct Specs {
  KernelSpec<const int*, int*, int64_t> reverse = host_only_reverse();
  SymbolSpec<int> gains = host_only_gains();

#ifdef SKERRY_DEVICE_CODE
  Specs() {
    reverse.compiled = cuda::compiled_in(reverse_on_device);
    gains.compiled = cuda::compiled_in(device_gains);
  }
#endif
};

template <class... Args>
concept Launches = requires(const Reverse& kernel, const Stream& stream, Args&&... args) {
  kernel.launch(stream, LaunchShape{}, std::forward<Args>(args)...);
};

static_assert(Launches<Buffer<int>&, Buffer<int>&, int>);
static_assert(Launches<BufferView<const int>, BufferView<int>, int64_t>);
static_assert(!Launches<BufferView<int>, BufferView<int>>, "too few");
static_assert(!Launches<BufferView<int>, BufferView<const int>, int>, "writes constants");
static_assert(!Launches<BufferView<float>, BufferView<int>, int>, "another element type");
static_assert(!Launches<const int*, int*, int>, "hides from the race check");
static_assert(!Launches<BufferView<int>, BufferView<int>, double>, "narrows");

class KernelTest : public OnDevice {
 protected:
  static constexpr int64_t kThreads = 33;
  static constexpr int64_t kSize = 30 * kThreads - 7;
  static constexpr LaunchShape kShape{{5, 3, 2}, {kThreads}, kThreads * sizeof(int)};

  KernelTest() {
    std::iota(input.begin(), input.end(), 1);
    copy(stream, input, in);
    copy(stream, std::vector{0, 3}, find_symbol(device, specs.gains));
    fill32(stream, out, 7);
  }

  std::vector<int> output() const {
    std::vector<int> result(kSize);
    copy(stream, out, result);
    return result;
  }

  std::vector<int> reversed() const {
    std::vector<int> result(kSize);
    for (int64_t i = 0; i < kSize; ++i) {
      const int64_t mirror = i / kThreads * kThreads + kThreads - 1 - i % kThreads;
      result[i] = mirror < kSize ? 3 * input[mirror] : 0;
    }
    return result;
  }

  void launch(const LaunchShape& shape) {
    Kernel(device, specs.reverse).launch(stream, shape, in, out, kSize);
  }

  Specs specs;
  std::vector<int> input = std::vector<int>(kSize);
  Buffer<int> in{context, kSize};
  Buffer<int> out{context, kSize};
};
SKERRY_TEST_ON(places(), KernelTest);

TEST_P(KernelTest, RunsEveryBlockWithItsSharedMemoryAndSeesTheSymbol) {
  launch(kShape);
  EXPECT_EQ(output(), reversed());
}

TEST_P(KernelTest, TakesMoreThan48KiBOfSharedMemory) {
  launch({kShape.grid, kShape.block, 60000});
  EXPECT_EQ(output(), reversed());
}

TEST_P(KernelTest, SkipsAnEmptyGrid) {
  launch({{5, 0, 2}, kShape.block, kShape.shared_bytes});
  launch(launch_shape_for(device, 0));
  EXPECT_EQ(output(), std::vector<int>(kSize, 7));
}

TEST_P(KernelTest, LaunchShapeCoversTheCountWithinTheLimits) {
  LaunchShape shape = launch_shape_for(device, kSize, kThreads);
  EXPECT_EQ(shape.grid.x, 30);
  shape.shared_bytes = kShape.shared_bytes;
  launch(shape);
  EXPECT_EQ(output(), reversed());

  const int64_t most = device == cpu() ? int64_t{1} << 52 : device.description().max_grid[0];
  EXPECT_EQ(launch_shape_for(device, int64_t{1} << 60).grid.x, most);
  EXPECT_ERROR(ValueError, "count must not be negative, got -1", launch_shape_for(device, -1));
  EXPECT_ERROR(ValueError, "block.x must be at least 1, got 0", launch_shape_for(device, 9, 0));
}

TEST_P(KernelTest, RefusesBadShapes) {
  EXPECT_ERROR(ValueError, "reverse: grid.y must be at least 0, got -1", launch({{1, -1}, {}}));
  EXPECT_ERROR(ValueError, "block.z must be at least 1, got 0", launch({{}, {1, 1, 0}}));
  EXPECT_ERROR(ValueError, "shared_bytes must be from 0 to", launch({{}, {}, -1}));
  EXPECT_ERROR(ValueError, "got 1073741824", launch({{}, {}, 1 << 30}));
  const int64_t huge = int64_t{1} << 32;
  if (device == cpu()) {
    EXPECT_ERROR(ValueError, "more than 64 bits", launch({{huge, huge}, {}}));
  } else {
    EXPECT_ERROR(ValueError, "grid.x must be at most 2147483647", launch({{huge + 1}, {}}));
    EXPECT_ERROR(ValueError, "grid.z must be at most 65535", launch({{1, 1, 65536}, {}}));
    EXPECT_ERROR(ValueError, "block.z must be at most 64", launch({{}, {1, 1, 65}}));
    EXPECT_ERROR(ValueError, "at most 1024 threads", launch({{}, {64, 32}}));
  }
}

TEST_P(KernelTest, SaysWhatIsMissingOrMisplaced) {
  EXPECT_ERROR(ValueError, "spec.name is empty", Kernel(device, KernelSpec<>{}));
  if (device == cpu()) {
    EXPECT_ERROR(ValueError, "'k' needs spec.host", Kernel(device, KernelSpec<>{.name = "k"}));
    EXPECT_ERROR(ValueError, "'v' needs spec.host", find_symbol(device, SymbolSpec<int>{"v"}));
    return;
  }
  EXPECT_ERROR(ValueError, "'reverse' needs spec.compiled or spec.module on cuda:0",
               Kernel(device, host_only_reverse()));
  EXPECT_ERROR(ValueError, "'gains' needs spec.compiled", find_symbol(device, host_only_gains()));
  EXPECT_ERROR(ValueError, "the kernel was loaded on cpu",
               Kernel(cpu(), specs.reverse).launch(stream, kShape, in, out, kSize));
  EXPECT_ERROR(ValueError, "an argument is on cpu",
               Kernel(device, specs.reverse).launch(stream, kShape, input, out, kSize));
  EXPECT_ERROR(ValueError, "must be on the cpu", find_symbol(cpu(), SymbolSpec<int>{"v", out}));
}

TEST_P(KernelTest, PrefersTheCompiledInFormToAModule) {
  specs.reverse.module = specs.gains.module = Module(CudaSource{"this would not compile"});
  const BufferView<int> gains = find_symbol(device, specs.gains);
  EXPECT_EQ(gains.size(), 2);
  EXPECT_EQ(&gains.device(), &device);
  launch(kShape);
  EXPECT_EQ(output(), reversed());
}

TEST(HostKernel, TheRaceCheckGoesByTheParametersConstness) {
  const Kernel kernel(
      cpu(), KernelSpec<const int*, int*>{.name = "idle",
                                          .host = [](const HostBlock&, const int*, int*) {}});
  std::vector<int> shared(4);
  std::vector<int> first(4);
  std::vector<int> second(4);
  const Stream one(cpu());
  const Stream other(cpu());
  set_race_check(true);
  kernel.launch(one, {}, shared, first);
  kernel.launch(other, {}, shared, second);
  EXPECT_TRUE(take_races().empty());
  kernel.launch(other, {}, first, second);
  const std::vector<Race> races = take_races();
  cpu().synchronize();
  set_race_check(false);
  ASSERT_EQ(races.size(), 1U);
  EXPECT_EQ(races[0].earlier.operation, "idle");
  EXPECT_EQ(races[0].data, first.data());
}

TEST(HostKernel, OutlivesItsHandleAndReportsErrorsAtTheNextSynchronize) {
  const Stream stream(cpu());
  std::promise<void> gate;
  stream.add_callback([opened = gate.get_future()] { opened.wait(); });
  Kernel(cpu(), KernelSpec<>{.name = "thrower",
                             .host =
                                 [text = std::string(40, 'x')](const HostBlock& block) {
                                   if (block.index.x == 70) throw std::runtime_error(text);
                                 }})
      .launch(stream, {{100}, {}});
  gate.set_value();
  EXPECT_ERROR(std::runtime_error, std::string(40, 'x'), stream.synchronize());
}

}  // namespace
}  // namespace skerry::testing
