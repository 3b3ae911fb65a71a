// The kernels of lists.h. Included as ops/gather/engine-inl.h is, after it.

namespace skerry::gather::SKERRY_LANES_NAMESPACE {

using attention::ListOp;

template <class T>
struct RowsOf {
  SKERRY_LANES_INLINE RowsOf(const attention::Vectors& all, int64_t batch, int64_t head)
      : first(all ? all.at<T>(batch, head) : nullptr), stride(all.row_stride) {}

  SKERRY_LANES_INLINE T* operator[](int64_t row) const { return first + row * stride; }

  T* first;
  int64_t stride;
};

/// The operands of one slice.
template <class T, ListOp kOp>
class ListWalker {
 public:
  using Sum = typename Lanes<T>::Sum;
  using Vector = typename Lanes<T>::Vector;

  SKERRY_LANES_INLINE ListWalker(const attention::ListWalk& walk, int64_t slice, Lanes<T> lanes)
      : walk_(walk),
        in_(walk.product),
        lanes_(lanes),
        slice_(slice),
        batch_(slice / in_.slices.heads),
        head_(slice % in_.slices.heads),
        first_line_(in_.slices.member(batch_, head_) * walk.layout.lines),
        own_(in_.by_line, batch_, head_),
        others_(in_.by_neighbour, batch_, head_),
        values_(in_.values, batch_, head_),
        peaks_(in_.peaks, batch_, head_),
        shares_(in_.shares, batch_, head_),
        weight_(in_.weight, batch_, head_) {}

  /// A line, or a piece of a hub.
  SKERRY_LANES_INLINE void take(int64_t index) const {
    const attention::Layout& layout = walk_.layout;
    int64_t line = index;
    int64_t begin = 0;
    int64_t end = 0;
    if (walk_.takes_pieces) {
      const int32_t* starts = layout.piece_starts + first_line_;
      if (starts[0] + index >= starts[layout.lines]) return;
      const attention::Piece piece = layout.pieces[starts[0] + index];
      line = piece.line;
      begin = piece.first;
      end = begin + piece.count;
    } else if (!layout.is_hub(first_line_ + line)) {
      begin = layout.list_starts[first_line_ + line];
      end = layout.list_starts[first_line_ + line + 1];
    }
    take(line, begin, end, walk_.takes_pieces ? index : -1);
  }

 private:
  SKERRY_LANES_INLINE int32_t neighbour(int64_t k) const { return walk_.layout.neighbours[k]; }
  SKERRY_LANES_INLINE Sum value(int64_t k) const { return values_.first[entry(k)]; }

  SKERRY_LANES_INLINE int64_t entry(int64_t k) const {
    return walk_.is_in_order ? k : walk_.layout.entries[k];
  }

  SKERRY_LANES_INLINE int32_t later(int64_t k) const {
    const int64_t last = walk_.layout.num_listed - 1;
    return neighbour(k + kLookahead < last ? k + kLookahead : last);
  }

  SKERRY_LANES_INLINE Sum* piece_sums(int64_t piece) const {
    return static_cast<Sum*>(walk_.pieces) +
           (slice_ * walk_.layout.most_pieces + piece) * in_.width;
  }

  /// `piece` is -1 for a whole line.
  SKERRY_LANES_INLINE void take(int64_t line, int64_t begin, int64_t end, int64_t piece) const {
    constexpr int64_t kLinesAhead = 4;
    if (own_.first != nullptr && line + kLinesAhead < walk_.layout.lines) {
      lanes_.prefetch({reinterpret_cast<std::byte*>(own_[line + kLinesAhead]), {}, sizeof(T)},
                      in_.width);
    }
    if constexpr (kOp >= ListOp::kDots) {
      write_numbers(line, begin, end);
    } else {
      // Wide strips cost code, and pay only where a term is cheap.
      constexpr bool kIsCostly = kOp == ListOp::kPeakShares || kOp == ListOp::kPeakSums;
      constexpr int kWidest = kIsCostly && Lanes<T>::kBlock > 2 ? 2 : Lanes<T>::kBlock;
      for_each_strip<T, kWidest>(lanes_, in_.width, [&](auto& strip) SKERRY_LANES_LAMBDA {
        const auto visit = [&](int64_t k) SKERRY_LANES_LAMBDA { add_entry(strip, line, k); };
        const bool is_hub = piece < 0 && walk_.layout.is_hub(first_line_ + line);
        if constexpr (kOp == ListOp::kPeak) {
          if (begin < end || is_hub) strip.fill(-INFINITY);
          for (int64_t k = begin; k < end; ++k) visit(k);
        } else {
          strip.add_list(begin, end, visit);
        }
        if (is_hub) add_pieces(strip, line);
        if (piece >= 0) return strip.store(piece_sums(piece));
        finish(strip, line);
      });
    }
  }

  template <class Sums>
  SKERRY_LANES_INLINE void add_entry(Sums& strip, int64_t line, int64_t k) const {
    const int64_t other = neighbour(k);
    const Vector v = lanes_.all(value(k));
    const Vector zero = lanes_.all(0);
    if constexpr (kOp == ListOp::kPeakSums) {
      strip.prefetch(peaks_[later(k)]);
      strip.prefetch(shares_[later(k)]);
    } else {
      strip.prefetch(others_[later(k)]);
    }
    strip.update([&](Vector sum, int64_t i, int64_t count) SKERRY_LANES_LAMBDA {
      const auto load = [&](const auto* row)
                            SKERRY_LANES_LAMBDA { return lanes_.load(strip.at(row) + i, count); };
      if constexpr (kOp == ListOp::kSum) {
        return lanes_.mul_add(v, load(others_[other]), sum);
      } else if constexpr (kOp == ListOp::kPeak) {
        return lanes_.maximum(v * load(others_[other]), sum);
      } else if constexpr (kOp == ListOp::kPeakShares) {
        return sum +
               lanes_.if_equal(v * load(others_[other]), load(peaks_[line]), lanes_.all(1), zero);
      } else if constexpr (kOp == ListOp::kPeakSums) {
        return sum + lanes_.if_equal(v * load(own_[line]), load(peaks_[other]),
                                     v * load(shares_[other]), zero);
      } else {
        return sum + lanes_.if_positive(load(own_[line]) + load(others_[other]), v, v * slope());
      }
    });
  }

  template <class Sums>
  SKERRY_LANES_INLINE void add_pieces(Sums& strip, int64_t line) const {
    const int32_t* starts = walk_.layout.piece_starts + first_line_;
    for (int32_t piece = starts[line]; piece < starts[line + 1]; ++piece) {
      strip.update([&](Vector sum, int64_t i, int64_t count) SKERRY_LANES_LAMBDA {
        const Vector part = lanes_.load(strip.at(piece_sums(piece - starts[0])) + i, count);
        return kOp == ListOp::kPeak ? lanes_.maximum(part, sum) : sum + part;
      });
    }
  }

  template <class Sums>
  SKERRY_LANES_INLINE void finish(Sums& strip, int64_t line) const {
    strip.update([&](Vector sum, int64_t i, int64_t count) SKERRY_LANES_LAMBDA {
      if constexpr (kOp == ListOp::kPeakShares) {
        sum = lanes_.load(strip.at(own_[line]) + i, count) / lanes_.maximum(sum, lanes_.all(1));
      } else if constexpr (kOp == ListOp::kLeakySums) {
        lanes_.store(lanes_.load(strip.at(own_[line]) + i, count) * sum,
                     strip.at(shares_[line]) + i, count);
        sum = lanes_.load(strip.at(weight_.first) + i, count) * sum;
      }
      return sum;
    });
    if (!std::is_same_v<T, Sum> && in_.out_is_wide) {
      strip.store(in_.out.at<Sum>(batch_, head_, line));
    } else {
      strip.store(in_.out.at<T>(batch_, head_, line));
    }
  }

  struct Entry : RowPair<T, T> {
    Sum value;
  };

  SKERRY_LANES_INLINE void write_numbers(int64_t line, int64_t begin, int64_t end) const {
    Sum* numbers = in_.out.at<Sum>(batch_, head_);
    const auto open = [&](int64_t k) SKERRY_LANES_LAMBDA {
      return Entry{{own_[line], others_[neighbour(k)], others_[later(k)]},
                   kOp == ListOp::kPeakDots ? value(k) : 0};
    };
    const auto step = [&](Vector sum, const Entry& rows, int64_t i,
                          int64_t count) SKERRY_LANES_LAMBDA {
      const auto load = [&](const auto* row)
                            SKERRY_LANES_LAMBDA { return lanes_.load(row + i, count); };
      const Vector b = load(rows.other);
      if constexpr (kOp == ListOp::kDots) {
        return lanes_.mul_add(load(rows.own), b, sum);
      } else if constexpr (kOp == ListOp::kPeakDots) {
        return sum + lanes_.if_equal(lanes_.all(rows.value) * b, load(peaks_[line]),
                                     b * load(shares_[line]), lanes_.all(0));
      } else {
        const Vector z = load(rows.own) + b;
        return lanes_.mul_add(load(weight_.first), lanes_.if_positive(z, z, z * slope()), sum);
      }
    };
    sum_across(lanes_, begin, end, in_.width, open, step,
               [&](int64_t k, Sum number) SKERRY_LANES_LAMBDA { numbers[entry(k)] = number; });
  }

  SKERRY_LANES_INLINE Vector slope() const { return lanes_.all(static_cast<Sum>(in_.slope)); }

  const attention::ListWalk& walk_;
  const attention::ListProduct& in_;
  Lanes<T> lanes_;
  int64_t slice_;
  int64_t batch_;
  int64_t head_;
  int64_t first_line_;
  RowsOf<T> own_;
  RowsOf<T> others_;
  RowsOf<Sum> values_;
  RowsOf<Sum> peaks_;
  RowsOf<Sum> shares_;
  RowsOf<T> weight_;
};

template <class T, ListOp kOp>
SKERRY_LANES_INLINE void process(const attention::ListJob<kOp>& job, int64_t item, Lanes<T> lanes) {
  const int64_t lines = job.layout.lines;
  const int64_t tasks = job.takes_pieces ? job.layout.most_pieces : (lines + job.run - 1) / job.run;
  const int64_t abreast = job.heads_are_within_rows ? job.product.slices.heads : 1;
  const int64_t task = item / abreast % tasks;
  const ListWalker<T, kOp> walker(job, item / abreast / tasks * abreast + item % abreast, lanes);
  const int64_t first = job.takes_pieces ? task : task * job.run;
  const int64_t end = job.takes_pieces          ? task + 1
                      : first + job.run < lines ? first + job.run
                                                : lines;
  for (int64_t index = first; index < end; ++index) walker.take(index);
}

}  // namespace skerry::gather::SKERRY_LANES_NAMESPACE
