// What all products of 8-bit codes on the CPU have in common, however their sums are made.
#pragma once

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "ops/conv/cpu/strips.h"
#include "ops/conv/cpu/tile_pairs.h"
#include "simd/integer_gemm.h"

namespace skerry::conv {

inline bool is_packed_for(const simd::IntegerKernel& kernel, const Packed& packed) {
  return kernel.terms == packed.terms && kernel.code_shift == packed.code_shift;
}

/// The words of the first offset, in the strip at `column`.
inline const int32_t* first_matrix(const Packed& packed, int64_t column) {
  const Strips strips = Strips::of(packed);
  return packed.data.data<int32_t>() + strips.start_of(column) +
         (strips.code_shift != 0 ? strips.width_at(column) : 0);
}

/// A matrix's excess, by row.
class ExcessRows {
 public:
  ExcessRows(const Context& context, std::vector<Excess> list, int64_t rows)
      : list_(std::move(list)), ranks_(context, list_.empty() ? 0 : rows + 1) {
    int64_t done = 0;
    for (size_t i = 0; i < list_.size(); ++i) {
      if (list_[i].row < done) continue;
      std::fill(ranks_.data() + done, ranks_.data() + list_[i].row + 1, starts_.size());
      done = list_[i].row + 1;
      starts_.push_back(static_cast<int64_t>(i));
    }
    std::fill(ranks_.data() + done, ranks_.data() + ranks_.size(), starts_.size());
    starts_.push_back(std::ssize(list_));
  }

  bool is_empty() const { return list_.empty(); }

  /// Nothing for a row of -1.
  std::span<const Excess> of_row(int32_t row) const {
    if (row < 0 || ranks_.data()[row] == ranks_.data()[row + 1]) return {};
    return of_rank(ranks_.data()[row]);
  }

  /// Calls `visit(pair, its source's excess)` for the tile's pairs at that offset that have any.
  template <class Visit>
  void for_each_pair(const TilePairs& tile, int64_t offset, Visit visit) const {
    const int64_t begin = tile.starts[offset];
    const int64_t end = tile.starts[offset + 1];
    if (begin == end) return;
    const int32_t* const ranks = ranks_.data();
    const int32_t first = ranks[tile.source_of(begin)];
    const int32_t last = ranks[tile.source_of(end - 1) + 1];
    if (tile.sources_ascend && int64_t{last - first} * kPairsPerBisection < end - begin) {
      for (int32_t rank = first; rank < last; ++rank) {
        const int32_t row = of_rank(rank)[0].row;
        for (int64_t pair = tile.first_from(begin, end, row);
             pair < end && tile.source_of(pair) == row; ++pair)
          visit(pair, of_rank(rank));
      }
      return;
    }
    for (int64_t pair = begin; pair < end; ++pair) {
      const int32_t* const rank = ranks + tile.source_of(pair);
      if (rank[0] != rank[1]) visit(pair, of_rank(rank[0]));
    }
  }

 private:
  /// Looking at that many pairs takes as long as a bisection of their sources, which ascend.
  static constexpr int64_t kPairsPerBisection = 32;

  std::span<const Excess> of_rank(int32_t rank) const {
    return {list_.data() + starts_[rank], list_.data() + starts_[rank + 1]};
  }

  std::vector<Excess> list_;
  std::vector<int64_t> starts_;  ///< In the list, of each row that has an excess.
  Buffer<int32_t> ranks_;        ///< For each row, how many such rows come before it.
};

/// From exact sums to a product's output.
class CodeEpilogue {
 public:
  CodeEpilogue(const Context& context, const RowProduct& product);

  /// What `IntegerKernel::finish` needs for the strip at `column`, but for the sums and extras. Its
  /// rows are those of `list`, or those from `first_row` on.
  simd::IntegerTile tile(int64_t column, int64_t first_row, const int32_t* list,
                         decltype(simd::IntegerTile::overflows) overflows) const;

  /// Of the values from that column on, appends those that do not fit the output's codes.
  void keep_excess(int64_t row, int64_t column, std::span<const float> values,
                   std::vector<Excess>& list) const;

 private:
  Strips strips_;
  Buffer<float> vectors_;
  simd::AnyRows residual_;
  simd::AnyRows out_;
  bool relu_;
};

}  // namespace skerry::conv
