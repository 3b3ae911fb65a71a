// From 1 to 32 neighbouring lanes of a warp that work along a row, with 16 bytes of it each.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "base/math.h"
#include "ops/cuda/elements.cuh"
#include "ops/gather/work.h"

namespace skerry::gather::on_gpu {

/// A value for each of the entries whose loads are in flight together.
template <class Value>
struct Each {
  __device__ Value& operator[](int i) { return at[i]; }
  __device__ const Value& operator[](int i) const { return at[i]; }

  Value at[kAbreast];
};

/// Value i is `make(i)`.
template <class Make>
__device__ __forceinline__ auto each(Make make) -> Each<decltype(make(0))> {
  return {{make(0), make(1), make(2), make(3)}};
}

/// One lane's chunk of a row, widened.
template <class T>
struct Share {
  static constexpr int kSize = kPerChunk<T>;

  /// Element e is `element(e)`.
  template <class Element>
  __device__ __forceinline__ static Share with(Element element) {
    Share share;
#pragma unroll
    for (int e = 0; e < kSize; ++e) share.at[e] = element(e);
    return share;
  }

  __device__ __forceinline__ static Share of(uint4 chunk) {
    const auto elements = std::bit_cast<Pack<T, kSize>>(chunk);
    return with([&](int e) { return widen(elements.at[e]); });
  }

  __device__ __forceinline__ uint4 rounded() const {
    Pack<T, kSize> elements;
#pragma unroll
    for (int e = 0; e < kSize; ++e) elements.at[e] = narrow<T>(at[e]);
    return std::bit_cast<uint4>(elements);
  }

  __device__ __forceinline__ Share times(Wide<T> factor) const {
    return with([&](int e) { return at[e] * factor; });
  }

  __device__ __forceinline__ void add(Wide<T> factor, const Share& other) {
#pragma unroll
    for (int e = 0; e < kSize; ++e) at[e] = fma(factor, other.at[e], at[e]);
  }

  __device__ __forceinline__ Wide<T> add_dot(const Share& other, Wide<T> sum) const {
#pragma unroll
    for (int e = 0; e < kSize; ++e) sum = fma(at[e], other.at[e], sum);
    return sum;
  }

  __device__ __forceinline__ Share operator+(Share other) const {
    return with([&](int e) { return at[e] + other.at[e]; });
  }
  __device__ __forceinline__ Share operator-(Share other) const {
    return with([&](int e) { return at[e] - other.at[e]; });
  }
  __device__ __forceinline__ Share operator*(Share other) const {
    return with([&](int e) { return at[e] * other.at[e]; });
  }
  __device__ __forceinline__ Share operator/(Share other) const {
    return with([&](int e) { return at[e] / other.at[e]; });
  }

  Wide<T> at[kSize];
};

/// The size of a team that has a lane for each of `parts`, as far as a warp allows.
inline int team_size(int64_t parts) {
  return static_cast<int>(
      std::bit_ceil(static_cast<unsigned>(std::clamp<int64_t>(parts, 1, kWarpSize))));
}

/// A lane for each chunk of a row.
inline int team_size(DType dtype, int64_t width) {
  return team_size(ceil_div(width, kChunkBytes / itemsize(dtype)));
}

struct Team {
  __device__ explicit Team(int lanes)
      : size(lanes),
        rank(static_cast<int>(threadIdx.x & (lanes - 1))),
        mask(~0U >> (kWarpSize - lanes) << (threadIdx.x & (kWarpSize - lanes))) {}

  /// Among all teams of the launch.
  __device__ int64_t index() const {
    return (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) >> (__ffs(size) - 1);
  }

  /// Every lane gets the same bits, provided that `combine` commutes.
  template <class Sum, class Combine>
  __device__ __forceinline__ Sum reduce(Sum value, Combine combine) const {
    for (int bit = size / 2; bit > 0; bit /= 2) {
      value = combine(value, __shfl_xor_sync(mask, value, bit));
    }
    return value;
  }

  template <class Sum>
  __device__ __forceinline__ Each<Sum> sum(Each<Sum> values) const {
#pragma unroll 1
    for (int bit = size / 2; bit > 0; bit /= 2) {
#pragma unroll
      for (int i = 0; i < kAbreast; ++i) values[i] += __shfl_xor_sync(mask, values[i], bit);
    }
    return values;
  }

  /// Calls `use(chunk)` for this lane's chunks of a row.
  template <class Use>
  __device__ __forceinline__ void for_each_chunk(int chunks, Use use) const {
#pragma unroll 1
    for (int chunk = rank; chunk < chunks; chunk += size) use(chunk);
  }

  int size;
  int rank;
  unsigned mask;
};

}  // namespace skerry::gather::on_gpu
