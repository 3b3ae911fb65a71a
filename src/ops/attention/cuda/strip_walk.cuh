// One warp goes from left to right through the squares of a block of rows, with two rows to a
// lane, and divides their entries as split.cc does on the host.
#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/attention/split_rule.h"
#include "ops/gather/cuda/team.cuh"

namespace skerry::attention::gpu {

/// `Entries`, for kernels.
struct Strips {
  EntryOrder order;
  const int32_t* columns;
  bool are_ranges;
  int64_t blocks;  ///< Of rows, in one member.
  int64_t count;   ///< Of all members.
  SplitRule rule;
};

/// A row's entries in one square.
struct Stretch {
  uint64_t bits;
  int32_t before;  ///< The row's entries to the left.
};

class RowReader {
 public:
  /// Past every column.
  static constexpr int32_t kEnd = INT32_MAX;

  __device__ RowReader(const Strips& strips, int64_t member, int64_t row)
      : stacked_row(row < strips.order.rows ? member * strips.order.rows + row : -1),
        columns_(strips.are_ranges ? nullptr : strips.columns) {
    if (stacked_row < 0) return;
    first = strips.order.row_starts[stacked_row];
    length_ = static_cast<int32_t>(strips.order.row_starts[stacked_row + 1] - first);
    if (length_ > 0) next = strips.columns[strips.are_ranges ? stacked_row : first];
  }

  __device__ Stretch take(int32_t block) {
    Stretch stretch{0, taken_};
    while (next / kTile == block) {
      const int32_t count =
          columns_ != nullptr ? 1 : std::min(kTile - next % kTile, length_ - taken_);
      stretch.bits |= bit_range(next % kTile, count);
      taken_ += count;
      const int32_t column = taken_ == length_     ? -1
                             : columns_ != nullptr ? columns_[first + taken_]
                                                   : next + count;
      next = column > next ? column : kEnd;
    }
    return stretch;
  }

  /// Calls `use(column, position)`, once all squares have been taken.
  template <class Use>
  __device__ void for_each_repeat(Use use) const {
    for (int64_t i = first + taken_; i < first + length_; ++i) use(columns_[i], i);
  }

  int64_t stacked_row;  ///< Negative past the member's last row.
  int64_t first = 0;    ///< The row's first position.
  int32_t next = kEnd;  ///< The first column that has not been taken.

 private:
  const int32_t* columns_;  // Null for a range.
  int32_t length_ = 0;
  int32_t taken_ = 0;
};

/// Only `stretches` differs between the lanes.
struct Sighting {
  int32_t block = -1;  ///< Negative past the last square.
  Square square = {};
  Stretch stretches[2] = {};
};

class StripWalk {
 public:
  __device__ StripWalk(const Strips& strips, const gather::on_gpu::Team& team)
      : warp(team),
        strip(team.index()),
        member(strip / strips.blocks),
        rows{{strips, member, strip % strips.blocks * kTile + team.rank},
             {strips, member, strip % strips.blocks * kTile + team.rank + kWarpSize}},
        rule_(strips.rule) {}

  /// A bit for each row of the block.
  __device__ uint64_t rows_where(bool upper, bool lower) const {
    return __ballot_sync(warp.mask, upper ? 1 : 0) |
           uint64_t{__ballot_sync(warp.mask, lower ? 1 : 0)} << kWarpSize;
  }

  /// All lanes call `tile(sighting, is_whole, is_new)` together. A tile is whole if each of its
  /// rows is full or empty, and only a run of like whole tiles shares a shape. Each lane calls
  /// `list(half, column, position)` for its other entries, in order.
  template <class OnTile, class OnListed>
  __device__ void divide(OnTile tile, OnListed list) {
    int32_t last_filled = -2;
    int32_t last_whole = -2;
    uint64_t whole_rows = 0;
    for (Sighting here = next(), after; here.block >= 0; here = after) {
      after = next();
      const bool is_beside = last_filled + 1 == here.block ||
                             (after.block == here.block + 1 && rule_.is_well_filled(after.square));
      if (rule_.is_well_filled(here.square)) last_filled = here.block;
      if (last_filled == here.block || (is_beside && here.square.may_be_corner())) {
        const bool is_whole = here.square.count == kTile * count_bits(here.square.rows);
        const bool follows = last_whole + 1 == here.block && whole_rows == here.square.rows;
        tile(here, is_whole, !(is_whole && follows));
        last_whole = is_whole ? here.block : -2;
        whole_rows = here.square.rows;
        continue;
      }
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        int64_t position = rows[half].first + here.stretches[half].before;
        for (uint64_t bits = here.stretches[half].bits; bits != 0; bits &= bits - 1) {
          list(half, here.block * kTile + __ffsll(static_cast<long long>(bits)) - 1, position++);
        }
      }
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      rows[half].for_each_repeat([&](int32_t column, int64_t at) { list(half, column, at); });
    }
  }

  gather::on_gpu::Team warp;
  int64_t strip;
  int64_t member;
  RowReader rows[2];

 private:
  __device__ Sighting next() {
    const int32_t column = warp.reduce(std::min(rows[0].next, rows[1].next),
                                       [](int32_t a, int32_t b) { return a < b ? a : b; });
    if (column == RowReader::kEnd) return {};
    const int32_t block = column / kTile;
    const Stretch upper = rows[0].take(block);
    const Stretch lower = rows[1].take(block);
    return {block,
            {rows_where(upper.bits != 0, lower.bits != 0),
             warp.reduce(upper.bits | lower.bits, [](uint64_t a, uint64_t b) { return a | b; }),
             warp.reduce(count_bits(upper.bits) + count_bits(lower.bits),
                         [](int a, int b) { return a + b; })},
            {upper, lower}};
  }

  SplitRule rule_;
};

}  // namespace skerry::attention::gpu
