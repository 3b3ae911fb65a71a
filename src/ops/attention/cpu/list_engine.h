// A batch of listed entries at a time, by gathers. Its operations are those of `TileEngine`.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "ops/attention/cpu/block.h"

namespace skerry::attention {

/// A batch spans many short lines, so that vectors are full and prefetches run ahead. An entry's
/// place is its index in the batch.
template <class Sum>
class ListEngine {
 public:
  /// Backward reads each gathered vector twice, so a batch's must stay in the L2 cache.
  static constexpr int64_t kCapacity = 256;

  ListEngine(const Primitives<Sum>& primitives, const Layout& layout, Lines lines)
      : primitives_(primitives), layout_(layout), lines_are_rows_(lines == Lines::kRows) {}

  /// Takes the list items [first, end), at most `kCapacity`. They belong to the block's lines from
  /// `line` on, whose lists end at ends[line], ends[line + 1] and so on. Returns whether the filter
  /// leaves any.
  bool open(const Block& block, int32_t line, const int64_t* ends, int64_t first, int64_t end,
            const Filter<Sum>& filter) {
    int64_t num_segments = 0;
    for (int64_t item = first; item < end; ++line) {
      const int64_t stop = std::min(ends[line], end);
      if (stop <= item) continue;
      for (; item < stop; item += kFillStep) std::memset(&lines_[item - first], line, kFillStep);
      segments_[num_segments++] = {line, static_cast<int32_t>(stop - first)};
      item = stop;
    }
    batch_ = {layout_.neighbours + first, lines_.data(), end - first, segments_.data(),
              num_segments};
    entries_ = layout_.entries + first;
    num_removed_ = 0;
    if (filter.is_on()) {
      apply(block, filter);
    } else if (end + kAhead > layout_.num_listed) {
      batch_.neighbours = overhung(batch_.neighbours, kept_neighbours_);
    }
    return batch_.count > 0;
  }

  int64_t first_place() const { return 0; }
  int64_t end_place() const { return batch_.count; }

  void read(const Sum* by_entry, Sum* places) const {
    if (is_one_stretch()) {
      std::copy_n(by_entry + entries_[0], batch_.count, places);
      return;
    }
    for (int64_t place = 0; place < batch_.count; ++place)
      places[place] = by_entry[entries_[place]];
  }

  void write(const Sum* places, Sum* by_entry) const {
    if (is_one_stretch()) {
      std::copy_n(places, batch_.count, by_entry + entries_[0]);
      return;
    }
    for (int64_t place = 0; place < batch_.count; ++place)
      by_entry[entries_[place]] = places[place];
  }

  void draw(const Dropout& dropout, uint64_t key, Sum* places) const {
    const auto gain = static_cast<Sum>(dropout.gain);
    for (int64_t place = 0; place < batch_.count; ++place) {
      places[place] = gain * static_cast<Sum>(dropout.keeps(key, entries_[place]));
    }
  }

  template <class Use>
  void for_each_removed(Use use) const {
    for (int64_t i = 0; i < num_removed_; ++i) use(removed_[i]);
  }

  void multiply(Panel<Sum>& own, Strided others, Sum scale, Sum* out) const {
    primitives_.dots(batch_, own.rows(), others, scale, out);
  }

  void accumulate(const Sum* weights, Strided others, const Sum* keep, Padded<Sum> sums) const {
    primitives_.combine(batch_, weights, others, keep, sums);
  }

  Sum* soften(Sum* scores, Sum* spare, const Running<Sum>& running) const {
    primitives_.soften_batch(batch_, scores, spare, running);
    return spare;
  }

  void differentiate(Sum* scores, Sum* products, const Sum* kept,
                     const RowTerms<Sum>* terms) const {
    alignas(64) std::array<Sum, kCapacity> greatest{};
    alignas(64) std::array<Sum, kCapacity> inverse_sum{};
    alignas(64) std::array<Sum, kCapacity> mean{};
    for (int64_t e = 0; e < batch_.count; ++e) {
      const RowTerms<Sum>& row = terms[lines_are_rows_ ? lines_[e] : batch_.neighbours[e]];
      greatest[e] = row.greatest;
      inverse_sum[e] = row.inverse_sum;
      mean[e] = row.mean;
    }
    primitives_.differentiate_batch(
        batch_.count, {scores, products, kept, greatest.data(), inverse_sum.data(), mean.data()});
  }

  // The rest is for vectors by entry, which tiles do not take.

  /// out[place] += scale × own[line]·edges[entry].
  void add_edge_products(Panel<Sum>& own, Strided edges, Sum scale, Sum* out) {
    add_dots(by_entry(), own.rows(), edges, scale, out);
  }

  /// out[place] += scale × others[neighbour]·edges[entry], with the same bits. `spare` has room for
  /// `kTile` vectors.
  void add_edge_products(Strided others, Strided edges, Sum scale, Padded<Sum> spare, Sum* out) {
    const Batch all = by_entry();
    for (int64_t first = 0; first < all.count; first += kTile) {
      const int64_t count = std::min<int64_t>(kTile, all.count - first);
      for (int64_t i = 0; i < count; ++i) {
        primitives_.load(others.from(batch_.neighbours[first + i]), 1, spare.from(i));
      }
      add_dots({all.neighbours + first, kCounting.data(), count, nullptr, 0}, spare, edges, scale,
               out + first);
    }
  }

  /// sums[line] += Σ weights[place] × edges[entry].
  void accumulate_edges(const Sum* weights, Strided edges, Padded<Sum> sums) {
    primitives_.combine(by_entry(), weights, edges, kOnes<Sum>.data(), sums);
  }

  /// edges[entry] = scale × weights[place] × own[line].
  void store_edges(const Sum* weights, Sum scale, const Panel<Sum>& own, Strided edges) const {
    for (int64_t place = 0; place < batch_.count; ++place) {
      const Sum factor = scale * weights[place];
      primitives_.store(own.rows().from(lines_[place]), &factor, 0, 1, edges.from(entries_[place]));
    }
  }

 private:
  static constexpr int64_t kFillStep = 32;

  using Indices = std::array<int32_t, kCapacity + kAhead>;

  void add_dots(const Batch& batch, Padded<Sum> own, Strided edges, Sum scale, Sum* out) const {
    std::array<Sum, kCapacity> products;
    primitives_.dots(batch, own, edges, scale, products.data());
    for (int64_t e = 0; e < batch.count; ++e) out[e] += products[e];
  }

  /// Whether the entries' numbers follow each other, as those of a sorted CSR matrix do.
  bool is_one_stretch() const {
    const bool ascend = lines_are_rows_ && layout_.order.entries == nullptr;
    return ascend && entries_[batch_.count - 1] - entries_[0] == batch_.count - 1;
  }

  /// Copies the batch's `indices`, and repeats the last.
  template <class Index>
  const int32_t* overhung(const Index* indices, Indices& copy) const {
    std::fill_n(std::copy_n(indices, batch_.count, copy.begin()), kAhead,
                indices[batch_.count - 1]);
    return copy.data();
  }

  Batch by_entry() {
    return {overhung(entries_, edge_rows_), batch_.lines, batch_.count, batch_.segments,
            batch_.num_segments};
  }

  /// Moves the kept entries together, so that no other's vectors reach a sum.
  void apply(const Block& block, const Filter<Sum>& filter) {
    int32_t count = 0;
    int64_t num_segments = 0;
    int64_t e = 0;
    for (int64_t s = 0; s < batch_.num_segments; ++s) {
      const Segment segment = segments_[s];
      const int64_t line = block.first + segment.line;
      const int32_t earlier = count;
      for (; e < segment.end; ++e) {
        const int32_t other = batch_.neighbours[e];
        if (!filter.keeps(lines_are_rows_ ? line : other, lines_are_rows_ ? other : line,
                          entries_[e])) {
          removed_[num_removed_++] = entries_[e];
          continue;
        }
        kept_neighbours_[count] = other;
        kept_entries_[count] = entries_[e];
        lines_[count++] = static_cast<uint8_t>(segment.line);
      }
      if (count > earlier) segments_[num_segments++] = {segment.line, count};
    }
    // Where the list goes on, its next items are what to prefetch.
    const int32_t* later = batch_.neighbours + batch_.count;
    const int64_t left = layout_.neighbours + layout_.num_listed - later;
    for (int64_t i = 0; i < kAhead; ++i) kept_neighbours_[count + i] = later[std::min(i, left - 1)];
    batch_ = {kept_neighbours_.data(), lines_.data(), count, segments_.data(), num_segments};
    entries_ = kept_entries_.data();
  }

  const Primitives<Sum>& primitives_;
  const Layout& layout_;
  bool lines_are_rows_;

  Batch batch_{};
  const int64_t* entries_ = nullptr;
  int64_t num_removed_ = 0;
  std::array<uint8_t, kCapacity + kFillStep> lines_;
  std::array<Segment, kTile> segments_;
  Indices kept_neighbours_;
  std::array<int64_t, kCapacity> kept_entries_;
  std::array<int64_t, kCapacity> removed_;
  Indices edge_rows_;
};

}  // namespace skerry::attention
