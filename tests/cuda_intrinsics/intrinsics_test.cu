// On a GPU, holds each intrinsic to the lane maths that the emulator computes with. Wherever it
// runs, it also checks that maths against known values and ordinary matrix products.
#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <random>
#include <vector>

// By relative path: under nvcc, the emulator's headers must stay off the include path.
#include "../cuda_emulator/include/emulator/lane_math.h"
#include "../cuda_emulator/tests/device_array.h"
#include "skerry/cuda/intrinsics.cuh"

namespace skerry::test {
namespace {

namespace twin = emulator;
using twin::MmaType;

constexpr int kLanes = 32;
constexpr unsigned kAllLanes = 0xFFFFFFFF;

class Intrinsics : public testing::Test {
 protected:
  void SetUp() override {
    int devices = 0;
    const cudaError_t error = cudaGetDeviceCount(&devices);
    if (devices == 0) GTEST_SKIP() << "no GPU: " << cudaGetErrorString(error);
  }

  static int attribute(cudaDeviceAttr which) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, 0));
    return value;
  }
};

template <class Kernel, class... Args>
void run_warp(Kernel kernel, Args... args) {
  check(cuda::launch(kernel, 1, kLanes, 0, nullptr, args...));
}

__global__ void mirror_through_shared(int count, int* out) {
  __shared__ int misalignment[256];  // Counts towards the limit too.
  int* tile = cuda::dynamic_shared<int>();
  misalignment[threadIdx.x] = static_cast<int>(reinterpret_cast<uintptr_t>(tile) % 16);
  for (int i = threadIdx.x; i < count; i += kLanes) tile[i] = i;
  __syncthreads();
  out[threadIdx.x] = tile[count - 1 - threadIdx.x] + misalignment[kLanes - 1 - threadIdx.x];
}

TEST_F(Intrinsics, LaunchOptsInToSharedMemoryAndReturnsItsOwnError) {
  const DeviceArray<int> out(kLanes);
  const int most = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  const auto launch = [&](dim3 block, int bytes) {
    return cuda::launch(mirror_through_shared, 1, block, bytes, nullptr, bytes / 4, out.data());
  };
  EXPECT_NE(launch(2048, 1024), cudaSuccess);
  for (const int bytes : {1024, 48 * 1024, most - 1024}) {
    check(launch(kLanes, bytes));
    EXPECT_EQ(out.read()[0], bytes / 4 - 1);
  }
  EXPECT_NE(launch(kLanes, most + 4), cudaSuccess);
  cudaGetLastError();
}

// Two groups; every third lane of the second asks for zeros.
__global__ void copy_in_two_groups(const int* in, int* out) {
  __shared__ __align__(16) int tile[2 * 4 * kLanes];
  const int own = 4 * threadIdx.x;
  const int mirrored = 4 * kLanes - 4 - own;
  cuda::async_copy_16(tile + own, in + own);
  cuda::async_copy_commit();
  cuda::async_copy_16(tile + 4 * kLanes + own, in + 4 * kLanes + own, threadIdx.x % 3 != 0);
  cuda::async_copy_commit();
  cuda::async_copy_wait<1>();
  __syncthreads();
  for (int i = mirrored; i < mirrored + 4; ++i) out[i] = tile[i];
  cuda::async_copy_wait<0>();
  __syncthreads();
  for (int i = mirrored; i < mirrored + 4; ++i) out[4 * kLanes + i] = tile[4 * kLanes + i];
}

TEST_F(Intrinsics, AsyncCopiesArriveOrFillWithZeros) {
  std::vector<int> values(2 * 4 * kLanes);
  std::iota(values.begin(), values.end(), 1);
  const DeviceArray<int> in(values);
  const DeviceArray<int> out(values.size());
  run_warp(copy_in_two_groups, in.data(), out.data());
  for (int i = 0; i < 4 * kLanes; ++i) {
    if (i / 4 % 3 == 0) values[4 * kLanes + i] = 0;
  }
  EXPECT_EQ(out.read(), values);
}

// out[operand][kind][lane] is the lane that was read. Both halves of 64 bits must travel.
__global__ void shuffle_every_way(int width, long long* out) {
  const long long own = threadIdx.x * 0x100000001LL;
  for (int operand = 0; operand < kLanes; ++operand) {
    long long* results = out + operand * 4 * kLanes + threadIdx.x;
    results[0] = __shfl_sync(kAllLanes, own, operand, width);
    results[kLanes] = __shfl_up_sync(kAllLanes, own, operand, width);
    results[2 * kLanes] = __shfl_down_sync(kAllLanes, own, operand, width);
    results[3 * kLanes] = __shfl_xor_sync(kAllLanes, own, operand, width);
  }
}

TEST_F(Intrinsics, Shuffles) {
  using twin::Shuffle;
  EXPECT_EQ(twin::shuffle_source(Shuffle::kIndex, 13, 10, 8), 10);
  EXPECT_EQ(twin::shuffle_source(Shuffle::kUp, 9, 2, 8), 9);
  EXPECT_EQ(twin::shuffle_source(Shuffle::kDown, 13, 2, 8), 15);
  EXPECT_EQ(twin::shuffle_source(Shuffle::kXor, 1, 8, 8), 1);
  EXPECT_EQ(twin::shuffle_source(Shuffle::kXor, 9, 8, 8), 1);
  const DeviceArray<long long> out(kLanes * 4 * kLanes);
  for (int width = 2; width <= kLanes; width *= 2) {
    run_warp(shuffle_every_way, width, out.data());
    const std::vector<long long> results = out.read();
    for (int i = 0; i < kLanes * 4 * kLanes; ++i) {
      const auto kind = static_cast<Shuffle>(i / kLanes % 4);
      const int source = twin::shuffle_source(kind, i % kLanes, i / kLanes / 4, width);
      ASSERT_EQ(results[i], source * 0x100000001LL) << "width " << width << ", item " << i;
    }
  }
}

// The two halves of the warp vote apart.
__global__ void vote_in_halves(unsigned* out) {
  const unsigned lane = threadIdx.x;
  const unsigned half = lane < 16 ? 0x0000FFFF : 0xFFFF0000;
  __syncwarp();
  out[4 * lane] = __ballot_sync(half, lane % 4 == 0);
  out[4 * lane + 1] = __any_sync(half, lane == 3) != 0;
  out[4 * lane + 2] = __all_sync(half, lane != 3) != 0;
  out[4 * lane + 3] = __match_any_sync(half, static_cast<unsigned long long>(lane % 2) << 40);
}

TEST_F(Intrinsics, Votes) {
  const DeviceArray<unsigned> out(4 * kLanes);
  run_warp(vote_in_halves, out.data());
  std::vector<unsigned> expected;
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    const unsigned shift = lane / 16 * 16;
    expected.insert(expected.end(),
                    {0x1111u << shift, lane < 16, lane >= 16, 0x5555u << (shift + lane % 2)});
  }
  EXPECT_EQ(out.read(), expected);
}

struct Converted {
  uint16_t float16;
  uint16_t bfloat16;
  uint32_t tf32;
  float from_float16;
  float from_bfloat16;
};

// Narrows each word as a float, and widens its high half.
__global__ void convert(const uint32_t* words, int count, Converted* out) {
  for (int i = threadIdx.x; i < count; i += kLanes) {
    const float value = __uint_as_float(words[i]);
    const auto high = static_cast<uint16_t>(words[i] >> 16);
    out[i] = {cuda::float_to_float16(value), cuda::float_to_bfloat16(value),
              cuda::float_to_tf32(value), cuda::float16_to_float(high),
              cuda::bfloat16_to_float(high)};
  }
}

std::vector<Converted> convert_on_device(const std::vector<uint32_t>& words) {
  const DeviceArray<uint32_t> in(words);
  const DeviceArray<Converted> out(words.size());
  run_warp(convert, in.data(), static_cast<int>(words.size()), out.data());
  return out.read();
}

bool same_value(float a, float b) {
  return std::isnan(a) ? std::isnan(b) : std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b);
}

TEST_F(Intrinsics, ConversionsMatchTheirTwins) {
  // Every high half, with low halves at and around the three formats' ties.
  std::vector<uint32_t> words;
  for (uint32_t high = 0; high <= 0xFFFF; ++high) {
    for (uint32_t low : {0x0, 0xFFF, 0x1000, 0x1001, 0x3000, 0x8000, 0x8001, 0xF000}) {
      words.push_back(high << 16 | low);
    }
  }
  const std::vector<Converted> results = convert_on_device(words);
  for (size_t i = 0; i < words.size(); ++i) {
    const auto value = std::bit_cast<float>(words[i]);
    const auto high = static_cast<uint16_t>(words[i] >> 16);
    const Converted& got = results[i];
    ASSERT_TRUE(
        same_value(twin::float16_to_float(got.float16),
                   twin::float16_to_float(twin::float_to_float16(value))) &&
        same_value(twin::bfloat16_to_float(got.bfloat16),
                   twin::bfloat16_to_float(twin::float_to_bfloat16(value))) &&
        same_value(got.from_float16, twin::float16_to_float(high)) &&
        same_value(got.from_bfloat16, twin::bfloat16_to_float(high)) &&
        same_value(twin::tf32_to_float(got.tf32), twin::tf32_to_float(twin::float_to_tf32(value))))
        << std::hex << words[i];
  }
}

__global__ void convert_pairs(uint32_t* out) {
  out[0] = cuda::floats_to_float16_pair(1 + 0x3p-11f, -2);
  out[1] = cuda::floats_to_bfloat16_pair(1 + 0x3p-8f, -2);
}

TEST_F(Intrinsics, APairHasItsFirstValueInTheLowHalf) {
  const DeviceArray<uint32_t> out(2);
  check(cuda::launch(convert_pairs, 1, 1, 0, nullptr, out.data()));
  EXPECT_EQ(out.read(), (std::vector<uint32_t>{0xC0003C02, 0xC0003F82}));
}

__global__ void raise_two(float* values) {
  values[threadIdx.x] = cuda::fast_exp2(values[threadIdx.x]);
}

TEST_F(Intrinsics, FastExp2MatchesItsTwin) {
  std::vector<float> exponents{0, -INFINITY, -130, NAN};
  while (exponents.size() < kLanes) exponents.push_back(20 - 4.3f * exponents.size());
  const DeviceArray<float> values(exponents);
  run_warp(raise_two, values.data());
  const std::vector<float> powers = values.read();
  EXPECT_EQ(std::vector(powers.begin(), powers.begin() + 3), (std::vector<float>{1, 0, 0}));
  EXPECT_TRUE(std::isnan(powers[3]));
  for (int i = 4; i < kLanes; ++i) EXPECT_FLOAT_EQ(powers[i], twin::fast_exp2(exponents[i]));
}

TEST_F(Intrinsics, ConversionsRoundAsDocumented) {
  const auto narrow = [](float value) {
    return convert_on_device({std::bit_cast<uint32_t>(value)})[0];
  };
  EXPECT_EQ(narrow(1 + 0x1p-11f).float16, 0x3C00);
  EXPECT_EQ(narrow(1 + 0x3p-11f).float16, 0x3C02);
  EXPECT_EQ(narrow(65519).float16, 0x7BFF);
  EXPECT_EQ(narrow(-65520).float16, 0xFC00);
  EXPECT_EQ(narrow(0x1p-25f).float16, 0);
  EXPECT_EQ(narrow(0x3p-25f).float16, 2);
  EXPECT_EQ(narrow(1 + 0x1p-8f).bfloat16, 0x3F80);
  EXPECT_EQ(narrow(1 + 0x3p-8f).bfloat16, 0x3F82);
  EXPECT_EQ(twin::tf32_to_float(narrow(-1 - 0x1p-11f).tf32), -1 - 0x1p-10f);
  for (uint32_t bits = 0; bits <= 0xFFFF; ++bits) {
    const float value = twin::float16_to_float(static_cast<uint16_t>(bits));
    ASSERT_EQ(twin::float_to_float16(value), (bits & 0x7FFF) > 0x7C00 ? 0x7FFF : bits);
  }
}

// Lane i passes this row, so that neighbouring rows of a matrix are not neighbours in memory.
__host__ __device__ int scattered_row(int lane) { return lane * 5 % kLanes; }

struct LoadedMatrices {
  uint32_t x2[2][2];  // [transposed][matrix]
  uint32_t x4[2][4];
};

__global__ void load_every_way(LoadedMatrices* out) {
  __shared__ __align__(16) uint16_t tile[kLanes][8];
  for (int i = 0; i < 8; ++i) tile[threadIdx.x][i] = static_cast<uint16_t>(8 * threadIdx.x + i);
  __syncwarp();
  const uint16_t* row = tile[scattered_row(threadIdx.x)];
  LoadedMatrices loaded;
  cuda::load_matrix_x2(loaded.x2[0], row);
  cuda::load_matrix_x2_transposed(loaded.x2[1], row);
  cuda::load_matrix_x4(loaded.x4[0], row);
  cuda::load_matrix_x4_transposed(loaded.x4[1], row);
  out[threadIdx.x] = loaded;
}

TEST_F(Intrinsics, MatrixLoadsMatchTheirTwins) {
  const DeviceArray<LoadedMatrices> out(kLanes);
  run_warp(load_every_way, out.data());
  const std::vector<LoadedMatrices> loaded = out.read();
  std::array<uint16_t, 8 * kLanes> tile;
  std::iota(tile.begin(), tile.end(), 0);
  const uint16_t* rows[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) rows[lane] = &tile[8 * scattered_row(lane)];
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int form = 0; form < 8; ++form) {
      const int transposed = form / 4;
      const int matrix = form % 4;
      const uint32_t expected = twin::matrix_fragment(rows + 8 * matrix, lane, transposed != 0);
      ASSERT_EQ(loaded[lane].x4[transposed][matrix], expected);
      ASSERT_TRUE(matrix >= 2 || loaded[lane].x2[transposed][matrix] == expected);
    }
  }
}

class Mma : public Intrinsics, public testing::WithParamInterface<MmaType> {
 protected:
  void SetUp() override {
    Intrinsics::SetUp();
    if (IsSkipped() || GetParam() == MmaType::kFloat16) return;
    const int capability = 10 * attribute(cudaDevAttrComputeCapabilityMajor) +
                           attribute(cudaDevAttrComputeCapabilityMinor);
    if (capability < cuda::kBfloat16AndTf32MmaCapability) GTEST_SKIP() << "needs sm_80";
  }

  // Small integers: every product and sum is exact, whatever the hardware's rounding.
  std::vector<float> random_integers(size_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = static_cast<float>(random_() % 31) - 15;
    return values;
  }

 private:
  std::minstd_rand random_{7};  // NOLINT(bugprone-random-generator-seed): runs must repeat.
};

__device__ void mma(MmaType type, twin::MmaRegisters& own) {
  if (type == MmaType::kFloat16) cuda::mma_m16n8k16_float16(own.c, own.a, own.b);
  if (type == MmaType::kBfloat16) cuda::mma_m16n8k16_bfloat16(own.c, own.a, own.b);
  if (type == MmaType::kTf32) cuda::mma_m16n8k8_tf32(own.c, own.a, own.b);
}

__global__ void mma_on_registers(MmaType type, twin::MmaRegisters* lanes) {
  mma(type, lanes[threadIdx.x]);
}

TEST_P(Mma, MatchesItsTwin) {
  const auto random_register = [&] {
    const std::vector<float> pair = random_integers(2);
    if (GetParam() == MmaType::kTf32) return twin::float_to_tf32(pair[0]);
    const auto narrow =
        GetParam() == MmaType::kFloat16 ? twin::float_to_float16 : twin::float_to_bfloat16;
    return narrow(pair[0]) | uint32_t{narrow(pair[1])} << 16;
  };
  std::vector<twin::MmaRegisters> expected(kLanes);
  std::vector<twin::MmaRegisters*> lanes;
  for (twin::MmaRegisters& lane : expected) {
    for (uint32_t& bits : lane.a) bits = random_register();
    for (uint32_t& bits : lane.b) bits = random_register();
    for (float& sum : lane.c) sum = random_integers(1)[0];
    lanes.push_back(&lane);
  }
  const DeviceArray<twin::MmaRegisters> registers(expected);
  run_warp(mma_on_registers, GetParam(), registers.data());
  twin::multiply_accumulate(GetParam(), lanes.data());
  const std::vector<twin::MmaRegisters> got = registers.read();
  for (int i = 0; i < 4 * kLanes; ++i) ASSERT_EQ(got[i / 4].c[i % 4], expected[i / 4].c[i % 4]);
}

// c (16 x 8) = a (16 x 16) * b (16 x 8), all row-major, the way a real kernel would.
__global__ void multiply_tiles(MmaType type, const float* a, const float* b, float* c) {
  __shared__ __align__(16) uint16_t tiles[16 * 16 + 16 * 8];
  const int lane = threadIdx.x;
  const int group = lane / 4;
  twin::MmaRegisters own = {};
  if (type == MmaType::kTf32) {
    for (int k = lane % 4; k < 16; k += 8) {
      for (int i = 0; i < 4; ++i) {
        own.a[i] = cuda::float_to_tf32(a[(group + i % 2 * 8) * 16 + k + i / 2 * 4]);
      }
      for (int i = 0; i < 2; ++i) own.b[i] = cuda::float_to_tf32(b[(k + 4 * i) * 8 + group]);
      mma(type, own);
    }
  } else {
    for (int i = lane; i < 256 + 128; i += kLanes) {
      const float value = i < 256 ? a[i] : b[i - 256];
      tiles[i] = type == MmaType::kFloat16 ? cuda::float_to_float16(value)
                                           : cuda::float_to_bfloat16(value);
    }
    __syncwarp();
    cuda::load_matrix_x4(own.a, tiles + lane % 16 * 16 + lane / 16 * 8);
    cuda::load_matrix_x2_transposed(own.b, tiles + 256 + lane % 16 * 8);
    mma(type, own);
  }
  for (int i = 0; i < 4; ++i) c[(group + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2] = own.c[i];
}

TEST_P(Mma, GivesAnOrdinaryMatrixProduct) {
  const std::vector<float> a = random_integers(256);
  const std::vector<float> b = random_integers(128);
  std::vector<float> expected(128);
  for (int i = 0; i < 128; ++i) {
    for (int k = 0; k < 16; ++k) expected[i] += a[i / 8 * 16 + k] * b[k * 8 + i % 8];
  }
  const DeviceArray<float> device_a(a);
  const DeviceArray<float> device_b(b);
  const DeviceArray<float> product(expected.size());
  run_warp(multiply_tiles, GetParam(), device_a.data(), device_b.data(), product.data());
  EXPECT_EQ(product.read(), expected);
}

INSTANTIATE_TEST_SUITE_P(Intrinsics, Mma,
                         testing::Values(MmaType::kFloat16, MmaType::kBfloat16, MmaType::kTf32));

__global__ void integer_mma_on_registers(bool signed_a, twin::IntegerMmaRegisters* lanes) {
  twin::IntegerMmaRegisters& own = lanes[threadIdx.x];
  if (signed_a) cuda::mma_m16n8k32_int8<true>(own.c, own.a, own.b);
  if (!signed_a) cuda::mma_m16n8k32_int8<false>(own.c, own.a, own.b);
}

TEST_F(Intrinsics, IntegerMmaMatchesItsTwin) {
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed): runs must repeat.
  for (const bool signed_a : {false, true}) {
    std::vector<twin::IntegerMmaRegisters> expected(kLanes);
    std::vector<twin::IntegerMmaRegisters*> lanes;
    for (twin::IntegerMmaRegisters& lane : expected) {
      for (uint32_t& bits : lane.a) bits = random();
      for (uint32_t& bits : lane.b) bits = random();
      for (int32_t& sum : lane.c) sum = static_cast<int32_t>(random());
      lanes.push_back(&lane);
    }
    const DeviceArray<twin::IntegerMmaRegisters> registers(expected);
    run_warp(integer_mma_on_registers, signed_a, registers.data());
    twin::multiply_accumulate(signed_a, lanes.data());
    const std::vector<twin::IntegerMmaRegisters> got = registers.read();
    for (int i = 0; i < 4 * kLanes; ++i) ASSERT_EQ(got[i / 4].c[i % 4], expected[i / 4].c[i % 4]);
  }
}

}  // namespace
}  // namespace skerry::test
