// Reads the entries of one line: the set bits of its tiles, and then a stretch of its list.
#pragma once

#include <cstdint>

#include "ops/attention/cuda/batch.cuh"

namespace skerry::attention::gpu {

/// The places of a tile's line, which is below kTile, that hold an entry.
template <Lines kLines>
__device__ __forceinline__ uint64_t places_of(const TileShape& shape, int line) {
  return kLines == Lines::kRows ? shape.rows[line] : shape.columns[line];
}

template <Lines kLines>
class Cursor {
 public:
  __device__ Cursor(const Layout& layout, int32_t member, int32_t line, bool needs_entries)
      : layout_(layout), member_(member), line_(line), needs_entries_(needs_entries) {}

  __device__ void add_tiles() {
    const int64_t* starts = layout_.tile_starts + member_ * layout_.blocks + line_ / kTile;
    next_tile_ = starts[0];
    tiles_left_ = static_cast<int32_t>(starts[1] - starts[0]);
  }

  __device__ void add_part(const Piece& part) {
    next_tile_ = part.first;
    tiles_left_ = part.count;
  }

  __device__ void add_list(int64_t first, int64_t count) {
    next_listed_ = first;
    listed_left_ = static_cast<int32_t>(count);
  }

  __device__ bool has_more() const { return places_ != 0 || tiles_left_ > 0 || listed_left_ > 0; }

  /// The batch may be empty.
  __device__ __forceinline__ Batch next() {
    while (places_ == 0 && tiles_left_ > 0) {
      tile_ = layout_.tiles[next_tile_++];
      --tiles_left_;
      places_ = places_of<kLines>(layout_.shapes[tile_.shape], line_ % kTile);
    }
    Batch batch{};
    (kLines == Lines::kRows ? batch.rows : batch.columns) = each([&](int) { return line_; });
    Each<int32_t>& neighbours = kLines == Lines::kRows ? batch.columns : batch.rows;
    if (places_ != 0) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (places_ != 0) batch.present |= 1U << i;
        neighbours[i] = tile_.block * kTile + __ffsll(static_cast<long long>(places_)) - 1;
        places_ &= places_ - 1;
      }
      if (needs_entries_) batch.number(layout_, member_, layout_.shapes[tile_.shape]);
      return batch;
    }
    batch.present = bits_where([&](int i) { return i < listed_left_; });
    neighbours = listed(layout_.neighbours);
    if (needs_entries_) batch.entries = listed(layout_.entries);
    next_listed_ += kBatch;
    listed_left_ -= kBatch;
    return batch;
  }

 private:
  template <class Value>
  __device__ __forceinline__ Each<Value> listed(const Value* list) const {
    return each([&](int i) { return i < listed_left_ ? __ldg(list + next_listed_ + i) : 0; });
  }

  const Layout& layout_;
  int32_t member_;
  int32_t line_;
  bool needs_entries_;
  int64_t next_tile_ = 0;
  int32_t tiles_left_ = 0;
  Tile tile_{};
  uint64_t places_ = 0;  // What is left of `tile_`.
  int64_t next_listed_ = 0;
  int32_t listed_left_ = 0;
};

}  // namespace skerry::attention::gpu
