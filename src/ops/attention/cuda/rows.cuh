// Vectors in global memory, moved in chunks of 16 bytes.
#pragma once

#include <bit>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "base/check.h"
#include "ops/attention/kernels.h"
#include "ops/gather/cuda/team.cuh"

namespace skerry::attention::gpu {

using gather::on_gpu::Each, gather::on_gpu::each, gather::on_gpu::Share, gather::on_gpu::Team,
    gather::on_gpu::team_size;

/// Throws unless a `Slice` can name each of them.
inline void check_slices(std::string_view op, const Slices& slices) {
  if (slices.count() > INT32_MAX) {
    fail(op, "a GPU takes at most {} batches × heads, got {}", INT32_MAX, slices.count());
  }
}

/// One batch and query head.
struct Slice {
  __device__ static Slice at(const Slices& all, int64_t index) {
    const auto heads = static_cast<uint32_t>(all.heads);
    return {static_cast<uint32_t>(index) / heads, static_cast<uint32_t>(index) % heads};
  }

  __device__ int64_t index(const Slices& all) const { return batch * all.heads + head; }
  __device__ int32_t member(const Slices& all) const {
    return static_cast<int32_t>(all.member(batch, head));
  }

  /// The same slice, but the compiler cannot tell. It would otherwise work out the address of every
  /// optional operand ahead of the main loop, and hold some eighty registers for them.
  __device__ __forceinline__ Slice afresh() const {
    Slice copy = *this;
    asm volatile("" : "+r"(copy.batch), "+r"(copy.head));
    return copy;
  }

  template <class T>
  __device__ __forceinline__ T* start_of(const Vectors& all) const {
    return all.at<T>(batch, head);
  }

  uint32_t batch;
  uint32_t head;
};

/// A vector's length, and the distance between two, is at most this. So a chunk's address takes one
/// multiplication of 32-bit numbers.
inline constexpr int64_t kMostChunks = int64_t{1} << 30;

template <class T>
__device__ int chunks_in(int64_t elements) {
  return static_cast<int>((static_cast<uint64_t>(elements) + kPerChunk<T> - 1) / kPerChunk<T>);
}

/// The vectors of one slice of an operand that has been through `Padding`.
template <class T>
struct ChunkedRows {
  __device__ ChunkedRows(const Vectors& all, const Slice& slice, int64_t width)
      : data(reinterpret_cast<const uint4*>(slice.start_of<T>(all))),
        stride(static_cast<int32_t>(all.row_stride / kPerChunk<T>)),
        chunks(chunks_in<T>(width)) {}

  __device__ const uint4* at(int32_t row, int chunk) const {
    return data + chunk + int64_t{row} * stride;
  }

  __device__ __forceinline__ uint4 load(int32_t row, int chunk) const {
    return __ldg(at(row, chunk));
  }

  const uint4* data;
  int32_t stride;
  int chunks;
};

/// The vectors of one slice in any layout: results, and edge vectors.
template <class T>
struct Rows {
  using Word = std::conditional_t<sizeof(T) == 2, uint16_t,
                                  std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>;

  __device__ Rows(const Vectors& all, const Slice& slice, int64_t row_width)
      : data(slice.afresh().start_of<Word>(all)),
        stride(all.row_stride),
        width(row_width),
        chunks(chunks_in<T>(row_width)) {}

  /// Zeros follow the row's end.
  __device__ __forceinline__ uint4 load(int64_t row, int chunk) const {
    const Word* from = data + row * stride + column_of(chunk);
    if (is_chunked()) return __ldg(reinterpret_cast<const uint4*>(from));
    __uint128_t bits = 0;
#pragma unroll 1
    for (int e = count_in(chunk); e-- > 0;) bits = bits << 8 * sizeof(T) | from[e];
    return std::bit_cast<uint4>(bits);
  }

  __device__ __forceinline__ void store(int64_t row, int chunk, uint4 elements) const {
    Word* to = data + row * stride + column_of(chunk);
    if (is_chunked()) {
      *reinterpret_cast<uint4*>(to) = elements;
      return;
    }
    auto bits = std::bit_cast<__uint128_t>(elements);
#pragma unroll 1
    for (int e = 0; e < count_in(chunk); ++e, bits >>= 8 * sizeof(T)) {
      to[e] = static_cast<Word>(bits);
    }
  }

  __device__ int count_in(int chunk) const {
    return chunk + 1 < chunks ? kPerChunk<T> : static_cast<int>((width - 1) % kPerChunk<T>) + 1;
  }

  __device__ static int64_t column_of(int chunk) { return int64_t{chunk} * kPerChunk<T>; }

  __device__ bool is_chunked() const {
    const auto lengths = static_cast<uintptr_t>(stride | width) * sizeof(T);
    return (reinterpret_cast<uintptr_t>(data) | lengths) % kChunkBytes == 0;
  }

  Word* data;
  int64_t stride;
  int64_t width;
  int chunks;
};

/// The vectors of an attention call that one slice uses.
template <class T>
struct SliceOperands {
  __device__ SliceOperands(const Attention& problem, const Slice& of)
      : in(problem),
        slice(of),
        key_slice{of.batch, of.head / static_cast<uint32_t>(problem.group)} {}

  __device__ ChunkedRows<T> q() const { return {in.q, slice, in.key_width}; }
  __device__ ChunkedRows<T> k() const { return {in.k, key_slice, in.key_width}; }
  __device__ ChunkedRows<T> v() const { return {in.v, key_slice, in.value_width}; }

  __device__ ChunkedRows<T> grad_out(const AttentionGradients& grads) const {
    return {grads.grad_out, slice, in.value_width};
  }

  __device__ Rows<T> like_q(const Vectors& all) const { return {all, slice, in.key_width}; }
  __device__ Rows<T> like_out(const Vectors& all) const { return {all, slice, in.value_width}; }
  __device__ Rows<T> like_k(const Vectors& all) const { return {all, key_slice, in.key_width}; }
  __device__ Rows<T> like_v(const Vectors& all) const { return {all, key_slice, in.value_width}; }

  const Attention& in;
  Slice slice;
  Slice key_slice;
};

}  // namespace skerry::attention::gpu
