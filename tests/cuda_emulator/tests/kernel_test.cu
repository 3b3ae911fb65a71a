// Right kernels must run, and wrong ones must be caught.
#include <gtest/gtest.h>

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>
#include <numeric>
#include <vector>

#include "device_array.h"
#include "emulator/control.h"
#include "skerry/cuda/intrinsics.cuh"

namespace skerry::test {
namespace {

constexpr unsigned kAllLanes = 0xFFFFFFFF;
constexpr int kPoisonInt = static_cast<int>(emulator::kPoison & 0xFFFFFFFF);

template <class Kernel, class... Args>
void run(Kernel kernel, dim3 grid, dim3 block, size_t shared_bytes, Args... args) {
  check(cuda::launch(kernel, grid, block, shared_bytes, nullptr, args...));
  check(cudaDeviceSynchronize());
}

__global__ void write_own_index(int* out) {
  const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const unsigned index =
      ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  out[index] = static_cast<int>(index);
}

TEST(Kernel, RunsEveryThreadOfALargeThreeDimensionalGrid) {
  std::vector<int> expected(size_t{64} * 16 * 4 * 35 * 3 * 2);
  std::iota(expected.begin(), expected.end(), 0);
  const DeviceArray<int> out(expected.size());
  run(write_own_index, {64, 16, 4}, {35, 3, 2}, 0, out.data());
  EXPECT_TRUE(out.read() == expected);
}

TEST(Kernel, RefusesLaunchesOutsideTheLimits) {
  const DeviceArray<int> out(1024);
  const auto launch = [&](dim3 grid, dim3 block, size_t shared_bytes = 0) {
    return cuda::launch(write_own_index, grid, block, shared_bytes, nullptr, out.data());
  };
  for (const dim3 grid : {dim3(0), dim3(1, 0), dim3(1u << 31), dim3(1, 65536), dim3(1, 1, 65536)}) {
    EXPECT_EQ(launch(grid, 1), cudaErrorInvalidConfiguration);
  }
  for (const dim3 block : {dim3(0), dim3(1025), dim3(33, 32), dim3(1, 1, 65)}) {
    EXPECT_EQ(launch(1, block), cudaErrorInvalidConfiguration);
  }
  int most = 0;
  check(cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, 0));
  EXPECT_EQ(launch(1, 1, most + 1), cudaErrorInvalidValue);
  EXPECT_EQ(launch(1, 1024, most), cudaSuccess);
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidValue);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

__global__ void log_arrival(int* count, int* order) {
  order[atomicAdd(count, 1)] = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
}

TEST(Kernel, OrderOfThreadsAndBlocksFollowsTheSeed) {
  const auto order = [](uint64_t seed, dim3 grid, dim3 block) {
    const DeviceArray<int> count(std::vector{0});
    const DeviceArray<int> out(64);
    emulator::set_seed(seed);
    run(log_arrival, grid, block, 0, count.data(), out.data());
    return out.read();
  };
  EXPECT_EQ(order(1, 4, 16), order(1, 4, 16));
  EXPECT_NE(order(1, 1, 64), order(2, 1, 64));
  EXPECT_NE(order(1, 64, 1), order(2, 64, 1));
}

// Every block stores the same values, so what the last one left would pass for this one's.
template <bool kBarrier, bool kDynamic>
__global__ void reverse(int* out) {
  __shared__ int fixed[64];
  int* tile = kDynamic ? cuda::dynamic_shared<int>() : fixed;
  tile[threadIdx.x] = static_cast<int>(threadIdx.x);
  if (kBarrier) __syncthreads();
  out[blockIdx.x * 64 + threadIdx.x] = tile[63 - threadIdx.x];
}

TEST(Kernel, MissingBarrierSpoilsEveryBlock) {
  constexpr int kBlocks = 12;
  const auto right_blocks = [](void (*kernel)(int*)) {
    const DeviceArray<int> out(kBlocks * 64);
    run(kernel, kBlocks, 64, 64 * sizeof(int), out.data());
    const std::vector<int> values = out.read();
    int right = 0;
    for (auto block = values.begin(); block != values.end(); block += 64) {
      right += std::accumulate(block, block + 64, int64_t{0}) == 63 * 32;
    }
    return right;
  };
  EXPECT_EQ(right_blocks(reverse<true, false>), kBlocks);
  EXPECT_EQ(right_blocks(reverse<true, true>), kBlocks);
  for (int launch = 0; launch < 2; ++launch) {
    EXPECT_EQ(right_blocks(reverse<false, false>), 0);
    EXPECT_EQ(right_blocks(reverse<false, true>), 0);
  }
}

__global__ void count_by_every_means(unsigned long long* totals, int* rounds_lost) {
  const int odd = __syncthreads_count(static_cast<int>(threadIdx.x % 2));
  const int any = __syncthreads_or(threadIdx.x == 5);
  const int all = __syncthreads_and(threadIdx.x != 5);
  const unsigned long long own = (1ull << 32) + threadIdx.x;
  atomicExch(&totals[0], odd * 100 + any * 10 + all);
  atomicMax(&totals[1], own);
  atomicMin(&totals[2], own);
  atomicOr(&totals[3], own);
  for (unsigned long long seen = totals[4]; atomicCAS(&totals[4], seen, seen + 1) != seen;) {
    seen = totals[4];
    atomicAdd(rounds_lost, 1);
  }
}

TEST(Kernel, BarriersCountAndAtomicsContend) {
  const DeviceArray<unsigned long long> totals({0, 0, ~0ull, 0, 0});
  const DeviceArray<int> rounds_lost(std::vector{0});
  run(count_by_every_means, 2, 1024, 0, totals.data(), rounds_lost.data());
  constexpr unsigned long long kHigh = 1ull << 32;
  EXPECT_EQ(totals.read(), (std::vector{51210ull, kHigh + 1023, kHigh, kHigh + 1023, 2048ull}));
  EXPECT_GT(rounds_lost.read()[0], 0);
}

__global__ void shuffle_after_exit(int* out) {
  if (threadIdx.x >= 4) return;
  out[threadIdx.x] = __shfl_down_sync(kAllLanes, static_cast<int>(threadIdx.x), 1);
}

TEST(Kernel, ShuffleFromAnEndedLaneGivesPoison) {
  const DeviceArray<int> out(4);
  run(shuffle_after_exit, 1, 32, 0, out.data());
  EXPECT_EQ(out.read(), (std::vector{1, 2, 3, kPoisonInt}));
}

__global__ void watch_two_copies(const int* in, int* out) {
  int* tile = cuda::dynamic_shared<int>();
  tile[0] = tile[4] = 0;
  for (int first = 0; first < 8; first += 4) {
    cuda::async_copy_16(tile + first, in + first);
    cuda::async_copy_commit();
  }
  out[0] = tile[0];
  cuda::async_copy_wait<1>();
  out[1] = tile[0];
  out[2] = tile[4];
  cuda::async_copy_wait<0>();
  out[3] = tile[4];
}

TEST(Kernel, AsyncCopyLandsOnlyAtItsWait) {
  const DeviceArray<int> in({1, 2, 3, 4, 5, 6, 7, 8});
  const DeviceArray<int> out(4);
  run(watch_two_copies, 1, 1, 32, in.data(), out.data());
  EXPECT_EQ(out.read(), (std::vector{kPoisonInt, 1, kPoisonInt, 5}));
}

__global__ void write_at(int* out, int index) { out[index] = 1; }

template <bool kDynamic>
__global__ void write_shared_at(int index) {
  __shared__ int fixed[10];
  write_at(kDynamic ? cuda::dynamic_shared<int>() : fixed, index);
}

TEST(KernelDeathTest, WriteOutOfBoundsIsCaught) {
  const DeviceArray<int> out(10);
  run(write_at, 1, 1, 0, out.data(), 9);
  for (const int index : {-1, 10, 100'000}) {
    EXPECT_DEATH(run(write_at, 1, 1, 0, out.data(), index), "AddressSanitizer");
  }
  run(write_shared_at<false>, 1, 1, 0, 9);
  run(write_shared_at<true>, 1, 1, 40, 9);
  EXPECT_DEATH(run(write_shared_at<false>, 1, 1, 0, 10), "buffer-overflow|runtime error");
  EXPECT_DEATH(run(write_shared_at<true>, 1, 1, 40, 10), "buffer-overflow");
}

TEST(KernelDeathTest, FreedAndHostMemoryAreCaught) {
  int* freed = DeviceArray<int>(10).data();
  EXPECT_DEATH(run(write_at, 1, 1, 0, freed, 0), "SEGV");
  int on_host = 0;
  EXPECT_DEATH(run(write_at, 1, 1, 0, &on_host, 0), "argument 0 points to pageable host memory");
}

struct Target {
  bool flag;
  int* word;
};

__global__ void write_through(Target target) { *target.word = target.flag ? 1 : 0; }

TEST(KernelDeathTest, AHostPointerInsideAStructIsCaught) {
  int on_stack = 0;
  std::vector<int> on_heap(4);
  for (int* word : {&on_stack, &on_heap[2]}) {
    EXPECT_DEATH(run(write_through, 1, 1, 0, Target{true, word}), "SEGV");
  }
}

__global__ void count_blocks(int* counts) {
  ++counts[0];
  atomicAdd(&counts[1], 1);
  counts[2 + blockIdx.x] = 1;
}

TEST(Kernel, BlocksThatRaceLoseUpdates) {
  const DeviceArray<int> counts(std::vector(6, 0));
  run(count_blocks, 4, 1, 0, counts.data());
  EXPECT_EQ(counts.read(), (std::vector{2, 4, 1, 1, 1, 1}));
}

TEST(Graph, AWaitOrAnAllocationVoidsACapture) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  for (const bool waits : {true, false}) {
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    void* memory = nullptr;
    EXPECT_EQ(waits ? cudaStreamSynchronize(stream) : cudaMalloc(&memory, 4),
              cudaErrorStreamCaptureUnsupported);
    cudaGraph_t graph = nullptr;
    EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);
    cudaGetLastError();
  }
  check(cudaStreamDestroy(stream));
}

enum class Mistake {
  kBarrierSkipped,
  kTwoBarriers,
  kShuffleAgainstBarrier,
  kLaneOutsideMask,
  kMisalignedCopy,
  kMatrixInGlobalMemory,
  kMmaWithoutALane,
};

__global__ void make_mistake(Mistake mistake, int* global) {
  const bool first = threadIdx.x == 0;
  float c[4] = {};
  uint32_t a[4] = {};
  const uint32_t b[2] = {};
  if (mistake == Mistake::kBarrierSkipped && !first) __syncthreads();
  if (mistake == Mistake::kTwoBarriers && first) __syncthreads();
  if (mistake == Mistake::kTwoBarriers && !first) __syncthreads();
  if (mistake == Mistake::kShuffleAgainstBarrier && first) __syncthreads();
  if (mistake == Mistake::kShuffleAgainstBarrier && !first) __shfl_sync(kAllLanes, 0, 0);
  if (mistake == Mistake::kLaneOutsideMask) __syncwarp(1);
  if (mistake == Mistake::kMisalignedCopy) {
    cuda::async_copy_16(cuda::dynamic_shared<int>(), global + 1);
  }
  if (mistake == Mistake::kMatrixInGlobalMemory) cuda::load_matrix_x4(a, global);
  if (mistake == Mistake::kMmaWithoutALane && !first) cuda::mma_m16n8k16_float16(c, a, b);
}

TEST(KernelDeathTest, MisusedCollectivesAreReported) {
  const DeviceArray<int> global(8);
  const std::pair<Mistake, const char*> cases[] = {
      {Mistake::kBarrierSkipped, "divergent barrier.*1 threads have ended"},
      {Mistake::kTwoBarriers, "divergent barrier.*others wait at"},
      {Mistake::kShuffleAgainstBarrier, "deadlock.*31 wait in warp operations"},
      {Mistake::kLaneOutsideMask, "missing from its own mask"},
      {Mistake::kMisalignedCopy, "misaligned"},
      {Mistake::kMatrixInGlobalMemory, "outside shared memory"},
      {Mistake::kMmaWithoutALane, "all 32 lanes"},
  };
  for (const auto& [mistake, report] : cases) {
    EXPECT_DEATH(run(make_mistake, 1, 32, 16, mistake, global.data()), report);
  }
}

TEST(Cub, SortsStablyOnTheChosenBits) {
  const DeviceArray<int> keys({0x21, -1, 0x12, 0x20, 0x111});
  const DeviceArray<int> values({0, 1, 2, 3, 4});
  const DeviceArray<int> sorted_keys(5);
  const DeviceArray<int> sorted_values(5);
  size_t bytes = 0;
  const auto sort_pairs = [&](void* storage) {
    return cub::DeviceRadixSort::SortPairs(storage, bytes, keys.data(), sorted_keys.data(),
                                           values.data(), sorted_values.data(), 5, 4, 8);
  };
  check(sort_pairs(nullptr));
  const DeviceArray<char> storage(bytes);
  check(sort_pairs(storage.data()));
  EXPECT_EQ(sorted_values.read(), (std::vector{2, 4, 0, 3, 1}));

  check(cub::DeviceRadixSort::SortKeys(storage.data(), bytes, keys.data(), sorted_keys.data(), 5));
  EXPECT_EQ(sorted_keys.read(), (std::vector{-1, 0x12, 0x20, 0x21, 0x111}));
  EXPECT_EQ(cub::DeviceRadixSort::SortKeys(storage.data(), bytes, keys.data(), keys.data(), 5),
            cudaErrorInvalidValue);
  --bytes;
  EXPECT_EQ(sort_pairs(storage.data()), cudaErrorInvalidValue);
}

TEST(Cub, ScansInPlace) {
  const DeviceArray<int64_t> values({3, 1, 4, 1});
  size_t bytes = 0;
  check(cub::DeviceScan::ExclusiveSum(nullptr, bytes, values.data(), values.data(), 4));
  const DeviceArray<char> storage(bytes);
  check(cub::DeviceScan::ExclusiveSum(storage.data(), bytes, values.data(), values.data(), 4));
  EXPECT_EQ(values.read(), (std::vector<int64_t>{0, 3, 4, 8}));
}

}  // namespace
}  // namespace skerry::test
