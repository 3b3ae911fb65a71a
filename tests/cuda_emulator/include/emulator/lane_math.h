// What each lane gets from an intrinsic, as plain host functions. The emulator computes with
// these, and tests/cuda_intrinsics holds a GPU to the same ones, so this includes nothing of CUDA.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace skerry::emulator {

inline constexpr int kWarpLanes = 32;

enum class Shuffle { kIndex, kUp, kDown, kXor };

// The lane whose value `lane` receives. `width` is a power of two.
inline int shuffle_source(Shuffle kind, int lane, int operand, int width) {
  const int first = lane & ~(width - 1);
  const int last = first + width - 1;
  operand &= kWarpLanes - 1;
  if (kind == Shuffle::kIndex) return first + (operand & (width - 1));
  if (kind == Shuffle::kUp) return lane - operand >= first ? lane - operand : lane;
  // An xor may reach into an earlier segment, but not into a later one.
  const int source = kind == Shuffle::kDown ? lane + operand : lane ^ operand;
  return source <= last ? source : lane;
}

inline float float16_to_float(uint16_t bits) {
  const uint32_t exponent = (bits >> 10) & 0x1F;
  const uint32_t fraction = bits & 0x3FF;
  const uint32_t biased = exponent == 0x1F ? 0xFF : exponent + 112;
  const float magnitude = exponent == 0 ? static_cast<float>(fraction) * 0x1p-24f
                                        : std::bit_cast<float>(biased << 23 | fraction << 13);
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

inline uint16_t float_to_float16(float value) {
  if (std::isnan(value)) return 0x7FFF;
  const uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  const float magnitude = std::fabs(value);
  if (magnitude >= 65520.0f) return static_cast<uint16_t>(sign | 0x7C00);
  // Counts steps of the result's last place. A carry out of the fraction raises the exponent.
  const int exponent = magnitude < 0x1p-14f ? -14 : std::ilogb(magnitude);
  const auto steps = static_cast<uint32_t>(std::nearbyint(std::ldexp(magnitude, 10 - exponent)));
  return static_cast<uint16_t>(sign | ((static_cast<uint32_t>(exponent + 14) << 10) + steps));
}

inline float bfloat16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline uint16_t float_to_bfloat16(float value) {
  if (std::isnan(value)) return 0x7FFF;
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

inline constexpr uint32_t kTf32Bits = 0xFFFFE000;

inline float tf32_to_float(uint32_t bits) { return std::bit_cast<float>(bits & kTf32Bits); }

inline uint32_t float_to_tf32(float value) {
  return (std::isnan(value) ? 0x7FFFFFFF : std::bit_cast<uint32_t>(value) + 0x1000) & kTf32Bits;
}

// A GPU's last two bits may differ.
inline float fast_exp2(float x) { return x < -126 ? 0 : std::exp2(x); }

// The register that ldmatrix gives `lane` from the 8 x 8 matrix with these eight rows.
inline uint32_t matrix_fragment(const uint16_t* const* rows, int lane, bool transposed) {
  const int group = lane / 4;
  const int pair = lane % 4 * 2;
  const uint32_t low = transposed ? rows[pair][group] : rows[group][pair];
  const uint32_t high = transposed ? rows[pair + 1][group] : rows[group][pair + 1];
  return low | high << 16;
}

enum class MmaType { kFloat16, kBfloat16, kTf32 };

struct MmaRegisters {
  uint32_t a[4];
  uint32_t b[2];
  float c[4];
};

// One mma over a warp's registers. Each sum is rounded once; a GPU's last bits may differ, as PTX
// leaves the order and rounding of the additions open.
inline void multiply_accumulate(MmaType type, MmaRegisters* const* lanes) {
  const int per_register = type == MmaType::kTf32 ? 1 : 2;
  const int depth = 8 * per_register;
  const auto element = [type](uint32_t bits, int index) {
    if (type == MmaType::kTf32) return tf32_to_float(bits);
    const auto half = static_cast<uint16_t>(bits >> (16 * index));
    return type == MmaType::kFloat16 ? float16_to_float(half) : bfloat16_to_float(half);
  };

  float a[16][16];
  float b_transposed[8][16];
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    const int group = lane / 4;
    for (int half = 0; half < 2; ++half) {
      for (int index = 0; index < per_register; ++index) {
        const int k = half * depth / 2 + lane % 4 * per_register + index;
        a[group][k] = element(lanes[lane]->a[2 * half], index);
        a[group + 8][k] = element(lanes[lane]->a[2 * half + 1], index);
        b_transposed[group][k] = element(lanes[lane]->b[half], index);
      }
    }
  }
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    for (int i = 0; i < 4; ++i) {
      const float* row = a[lane / 4 + i / 2 * 8];
      const float* column = b_transposed[lane % 4 * 2 + i % 2];
      double sum = lanes[lane]->c[i];
      for (int k = 0; k < depth; ++k) sum += static_cast<double>(row[k]) * column[k];
      lanes[lane]->c[i] = static_cast<float>(sum);
    }
  }
}

struct IntegerMmaRegisters {
  uint32_t a[4];
  uint32_t b[2];
  int32_t c[4];
};

inline void multiply_accumulate(bool signed_a, IntegerMmaRegisters* const* lanes) {
  const auto element = [](uint32_t bits, int k, bool is_signed) {
    const auto byte = static_cast<uint8_t>(bits >> (8 * (k % 4)));
    return is_signed && byte > 127 ? byte - 256 : byte;
  };
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    for (int i = 0; i < 4; ++i) {
      const int column = lane % 4 * 2 + i % 2;
      int64_t sum = lanes[lane]->c[i];
      for (int k = 0; k < 32; ++k) {
        const uint32_t a = lanes[lane / 4 * 4 + k % 16 / 4]->a[i / 2 + k / 16 * 2];
        const uint32_t b = lanes[column * 4 + k % 16 / 4]->b[k / 16];
        sum += int64_t{element(a, k, signed_a)} * element(b, k, true);
      }
      lanes[lane]->c[i] = static_cast<int32_t>(sum);
    }
  }
}

}  // namespace skerry::emulator
