// Elements in device code: vector access, and conversion by the GPU's own instructions.
#pragma once

#include <cstdint>
#include <type_traits>

#include "ops/cuda/sizes.h"
#include "skerry/base/half.h"
#include "skerry/cuda/intrinsics.cuh"
#include "skerry/iterator/words.h"

namespace skerry {

template <class T>
inline constexpr int kPerChunk = kChunkBytes / sizeof(T);

/// As many elements as fill a chunk once they are sums.
template <class T>
inline constexpr int kPerPack = sizeof(T) == 8 ? 2 : 4;

/// Elements that are read or written by one instruction.
template <class T, int kCount = kPerPack<T>>
struct alignas(sizeof(T) * kCount) Pack {
  __device__ static Pack load(const T* from) { return detail::load_words<Pack>(from); }
  __device__ void store(T* to) const { detail::store_words(*this, to); }

  T at[kCount];
};

__device__ __forceinline__ double widen(double value) { return value; }
__device__ __forceinline__ float widen(float value) { return value; }
__device__ __forceinline__ float widen(uint8_t value) { return value; }
__device__ __forceinline__ float widen(Float16 value) { return cuda::float16_to_float(value.bits); }
__device__ __forceinline__ float widen(BFloat16 value) {
  return cuda::bfloat16_to_float(value.bits);
}

/// `SumType`, without the host code that comes with its header.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class T>
__device__ __forceinline__ T narrow(Wide<T> value) {
  T result;
  if constexpr (std::is_same_v<T, Float16>) {
    result.bits = cuda::float_to_float16(value);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    result.bits = cuda::float_to_bfloat16(value);
  } else {
    result = value;
  }
  return result;
}

}  // namespace skerry
