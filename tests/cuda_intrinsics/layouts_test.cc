// Holds the emulator's fragment layouts to those that CuTe states for each instruction.
#include <gtest/gtest.h>

#include <array>
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>
#include <cute/layout.hpp>

#include "../cuda_emulator/include/emulator/lane_math.h"

namespace skerry::emulator {
namespace {

// Small integers, which every type holds, in no pattern that a wrong layout could keep.
int a_at(int row, int k) { return (row * 37 + k * k * 11 + row * k) % 23; }
int b_at(int k, int column) { return (column * column * 7 + k * 13 + k * column) % 19 - 9; }

/// `encode` gives the bits of a number, and `multiply` runs the emulated instruction.
template <class Instruction, class Registers, class Encode, class Multiply>
void expect_product(Encode encode, Multiply multiply) {
  using Traits = cute::MMA_Traits<Instruction>;
  constexpr int kDepth = cute::size<2>(typename Traits::Shape_MNK());
  constexpr int kPerRegister = kDepth / 8;
  constexpr int kBits = 32 / kPerRegister;
  std::array<Registers, kWarpLanes> warp{};
  std::array<Registers*, kWarpLanes> lanes{};
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    lanes[lane] = &warp[lane];
    for (int i = 0; i < 4 * kPerRegister; ++i) {
      const int place = typename Traits::ALayout()(lane, i);
      warp[lane].a[i / kPerRegister] |= encode(a_at(place % 16, place / 16))
                                        << i % kPerRegister * kBits;
    }
    for (int i = 0; i < 2 * kPerRegister; ++i) {
      const int place = typename Traits::BLayout()(lane, i);
      warp[lane].b[i / kPerRegister] |= encode(b_at(place / 8, place % 8))
                                        << i % kPerRegister * kBits;
    }
  }
  multiply(lanes.data());
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    for (int i = 0; i < 4; ++i) {
      const int place = typename Traits::CLayout()(lane, i);
      int sum = 0;
      for (int k = 0; k < kDepth; ++k) sum += a_at(place % 16, k) * b_at(k, place / 16);
      EXPECT_EQ(warp[lane].c[i], sum) << "lane " << lane << ", element " << i;
    }
  }
}

template <class Instruction, auto kEncode>
void expect_real_product(MmaType type) {
  expect_product<Instruction, MmaRegisters>(
      [](int value) -> uint32_t { return kEncode(static_cast<float>(value)); },
      [&](MmaRegisters* const* lanes) { multiply_accumulate(type, lanes); });
}

TEST(Layouts, OfRealProducts) {
  expect_real_product<cute::SM80_16x8x16_F32F16F16F32_TN, float_to_float16>(MmaType::kFloat16);
  expect_real_product<cute::SM80_16x8x16_F32BF16BF16F32_TN, float_to_bfloat16>(MmaType::kBfloat16);
  expect_real_product<cute::SM80_16x8x8_F32TF32TF32F32_TN, float_to_tf32>(MmaType::kTf32);
}

TEST(Layouts, OfIntegerProducts) {
  const auto byte = [](int value) -> uint32_t { return static_cast<uint8_t>(value); };
  expect_product<cute::SM80_16x8x32_S32S8S8S32_TN, IntegerMmaRegisters>(
      byte, [](auto* lanes) { multiply_accumulate(true, lanes); });
  expect_product<cute::SM80_16x8x32_S32U8S8S32_TN, IntegerMmaRegisters>(
      byte, [](auto* lanes) { multiply_accumulate(false, lanes); });
}

// intrinsics.cuh gives step s of two the registers a[2s], a[2s + 1] and b[s].
TEST(Layouts, OnSm75TwoSmallerProductsMakeOneOfFloat16) {
  using Whole = cute::MMA_Traits<cute::SM80_16x8x16_F32F16F16F32_TN>;
  using Part = cute::MMA_Traits<cute::SM75_16x8x8_F32F16F16F32_TN>;
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    for (int i = 0; i < 8; ++i) {
      const int step = i / 4;
      EXPECT_EQ(Whole::ALayout()(lane, i), Part::ALayout()(lane, i % 4) + step * 8 * 16);
      EXPECT_EQ(Whole::BLayout()(lane, i / 2), Part::BLayout()(lane, i / 2 % 2) + step * 8 * 8);
      EXPECT_EQ(Whole::CLayout()(lane, i % 4), Part::CLayout()(lane, i % 4));
    }
  }
}

// It gives step s of four the registers a[s] and b[s / 2], and the sums from c[s % 2 * 2] on.
TEST(Layouts, OnSm75FourSmallerProductsMakeOneOfInt8) {
  using Whole = cute::MMA_Traits<cute::SM80_16x8x32_S32S8S8S32_TN>;
  using Part = cute::MMA_Traits<cute::SM75_8x8x16_S32S8S8S32_TN>;
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    for (int i = 0; i < 16; ++i) {
      const int row = i / 4 % 2 * 8;
      const int k = i / 8 * 16;
      const int a = Part::ALayout()(lane, i % 4);
      const int c = Part::CLayout()(lane, i % 2);
      EXPECT_EQ(Whole::ALayout()(lane, i), row + a % 8 + 16 * (k + a / 8));
      EXPECT_EQ(Whole::BLayout()(lane, k / 4 + i % 4), Part::BLayout()(lane, i % 4) + 8 * k);
      EXPECT_EQ(Whole::CLayout()(lane, row / 4 + i % 2), row + c % 8 + 16 * (c / 8));
    }
  }
}

/// CuTe's layouts of a copy count bits. Each element here holds its own place in them.
template <class Instruction>
void expect_load(bool transposed) {
  using Traits = cute::Copy_Traits<Instruction>;
  uint16_t elements[kWarpLanes][8];
  const uint16_t* rows[kWarpLanes];
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    rows[lane] = elements[lane];
    for (int i = 0; i < 8; ++i) elements[lane][i] = typename Traits::SrcLayout()(lane, 16 * i);
  }
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    for (int i = 0; i < 8; ++i) {
      const uint32_t pair = matrix_fragment(rows + 8 * (i / 2), lane, transposed);
      EXPECT_EQ(static_cast<uint16_t>(pair >> i % 2 * 16),
                typename Traits::DstLayout()(lane, 16 * i));
    }
  }
}

TEST(Layouts, OfMatrixLoads) {
  expect_load<cute::SM75_U32x4_LDSM_N>(false);
  expect_load<cute::SM75_U16x8_LDSM_T>(true);
}

}  // namespace
}  // namespace skerry::emulator
