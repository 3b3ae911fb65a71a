// Both engines take entries four at a time, so that the loads of all four are in flight together.
#pragma once

#include <cmath>
#include <cstdint>

#include "ops/attention/cuda/rows.cuh"

namespace skerry::attention::gpu {

inline constexpr int kBatch = gather::kAbreast;

__device__ __forceinline__ bool has_bit(unsigned bits, int i) { return (bits >> i & 1) != 0; }

/// Bit i is `test(i)`.
template <class Test>
__device__ __forceinline__ unsigned bits_where(Test test) {
  return (test(0) ? 1U : 0U) | (test(1) ? 2U : 0U) | (test(2) ? 4U : 0U) | (test(3) ? 8U : 0U);
}

/// The score of an entry that has no effect.
template <class Sum>
inline constexpr Sum kNoScore = -INFINITY;

struct Batch {
  template <Lines kLines>
  __device__ const Each<int32_t>& neighbours() const {
    return kLines == Lines::kRows ? columns : rows;
  }

  /// Finds the numbers of entries that lie in one tile.
  __device__ __forceinline__ void number(const Layout& layout, int64_t member,
                                         const TileShape& shape) {
    entries = each([&](int i) {
      return has_bit(present, i) ? layout.tile_entry(member, shape, rows[i], columns[i]) : 0;
    });
  }

  /// Zeros for the entries outside `wanted`, and for all if the array is absent.
  template <class Sum>
  __device__ __forceinline__ Each<Sum> load(const PerEntry& from, const Slice& slice,
                                            unsigned wanted) const {
    if (!from) return {};
    const Sum* values = slice.afresh().start_of<const Sum>(from);
    return each([&](int i) { return has_bit(wanted, i) ? __ldg(values + entries[i]) : Sum{0}; });
  }

  template <class Sum>
  __device__ __forceinline__ void store(const PerEntry& to, const Slice& slice,
                                        const Each<Sum>& values) const {
    Sum* out = slice.afresh().start_of<Sum>(to);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (has_bit(present, i)) out[entries[i]] = values[i];
    }
  }

  /// Loads `bias`, and returns the entries that neither it nor a mask removes.
  template <class Sum>
  __device__ __forceinline__ unsigned find_live(const Attention& in, const Slice& slice,
                                                Each<Sum>& bias) const {
    bias = load<Sum>(in.bias, slice, present);
    unsigned live = present;
    if (in.key_mask) live &= kept_by(in.key_mask, slice.afresh());
    if (in.attn_mask) live &= kept_by(in.attn_mask, slice.afresh());
    if (in.bias) live &= bits_where([&](int i) { return bias[i] != kNoScore<Sum>; });
    return live;
  }

  __device__ __forceinline__ unsigned kept_by(const Mask& mask, const Slice& slice) const {
    return bits_where([&](int i) {
      return has_bit(present, i) && mask.keeps(slice.batch, slice.head, rows[i], columns[i]);
    });
  }

  __device__ __forceinline__ unsigned find_undropped(const Attention& in,
                                                     const Slice& slice) const {
    const Dropout& dropout = in.dropout;
    if (!dropout.is_on()) return present;
    const uint64_t key = dropout.key_of(slice.afresh().index(in.slices));
    return bits_where([&](int i) { return dropout.keeps(key, entries[i]); });
  }

  unsigned present;  ///< A bit for each of the four that exists.
  Each<int32_t> rows;
  Each<int32_t> columns;
  Each<int64_t> entries;  ///< Zeros if the call has no use for them.
};

}  // namespace skerry::attention::gpu
