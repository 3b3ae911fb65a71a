// The two loops of every kernel that gathers rows: sums down a list, and sums across each of its
// rows. Included once for each SIMD target and once for CUDA: see work.h.

namespace skerry::gather::SKERRY_LANES_NAMESPACE {

/// How many entries ahead a row is asked for. That reaches into later lists, since most are short.
inline constexpr int64_t kLookahead = 32;

/// Some columns of one row of results, in registers: `kVectors` whole vectors, or else the rest.
template <class T, int kVectors, bool kIsWhole = true>
class Strip {
 public:
  using Sum = typename Lanes<T>::Sum;
  using Vector = typename Lanes<T>::Vector;

  SKERRY_LANES_INLINE Strip(Lanes<T> lanes, int64_t first, int64_t width)
      : lanes_(lanes), first_(first), left_(width - first) {
    fill(0);
  }

  /// Where the strip starts in a row.
  template <class Element>
  SKERRY_LANES_INLINE Element* at(Element* row) const {
    return lanes_.base(row + first_);
  }

  /// Each vector becomes `step(vector, its place in the strip, its elements)`.
  template <class Step>
  SKERRY_LANES_INLINE void update(Step step) {
    SKERRY_LANES_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      sums_[v] = step(sums_[v], v * lanes_.step(), count());
    }
  }

  SKERRY_LANES_INLINE void fill(Sum value) {
    SKERRY_LANES_UNROLL
    for (int v = 0; v < kVectors; ++v) sums_[v] = lanes_.all(value);
  }

  template <class Element>
  SKERRY_LANES_INLINE void add(const Element* row, Sum weight) {
    const Vector factor = lanes_.all(weight);
    update([&](Vector sum, int64_t i, int64_t count) SKERRY_LANES_LAMBDA {
      return lanes_.mul_add(factor, lanes_.load(at(row) + i, count), sum);
    });
  }

  /// Calls `add_entry(k)` for a list. It is summed in runs, since one float32 sum would drift past
  /// its promised accuracy.
  template <class AddEntry>
  SKERRY_LANES_INLINE void add_list(int64_t begin, int64_t end, AddEntry add_entry) {
    constexpr int64_t kRun = 256;
    int64_t k = begin;
    for (const int64_t stop = k + kRun < end ? k + kRun : end; k < stop; ++k) add_entry(k);
    while (k < end) {
      const Strip earlier = *this;
      fill(0);
      for (const int64_t stop = k + kRun < end ? k + kRun : end; k < stop; ++k) add_entry(k);
      SKERRY_LANES_UNROLL
      for (int v = 0; v < kVectors; ++v) sums_[v] = sums_[v] + earlier.sums_[v];
    }
  }

  /// Asks for these columns of a row that comes later.
  template <class Element>
  SKERRY_LANES_INLINE void prefetch(const Element* row) const {
    lanes_.template prefetch_vectors<kVectors>(at(row));
    lanes_.prefetch_line(at(row) + kVectors * count() - 1);  // Into which an unaligned row spills.
  }

  /// `row` is a pointer or `Reals`.
  template <class Row>
  SKERRY_LANES_INLINE void store(Row row) const {
    SKERRY_LANES_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      lanes_.store(sums_[v], row + (first_ + v * lanes_.step()), count());
    }
  }

 private:
  SKERRY_LANES_INLINE int64_t count() const { return kIsWhole ? lanes_.step() : left_; }

  Lanes<T> lanes_;
  int64_t first_;
  int64_t left_;
  Vector sums_[kVectors];
};

/// Covers the columns from `first` on with calls of `use(strip)`, whose sums start at zero.
template <class T, int kVectors = Lanes<T>::kBlock, class Use>
SKERRY_LANES_INLINE void for_each_strip(Lanes<T> lanes, int64_t width, Use use, int64_t first = 0) {
  for (; first + kVectors * lanes.step() <= width; first += kVectors * lanes.step()) {
    Strip<T, kVectors> strip(lanes, first, width);
    use(strip);
  }
  if (first == width) return;
  if constexpr (kVectors > 1) {
    for_each_strip<T, kVectors / 2>(lanes, width, use, first);
  } else {
    Strip<T, 1, false> rest(lanes, first, width);
    use(rest);
  }
}

/// The two rows of an entry, and the gathered row of a later one.
template <class Own, class Other>
struct RowPair {
  const Own* own;
  const Other* other;
  const Other* later;
};

/// Calls `put(k, sum)` for each k of a list, with the sum across `width` columns of the terms of
/// `open(k)`, a `RowPair`. `step(sums, pair, column, elements)` adds a vector of those. Four
/// entries are in flight, and an entry's bits do not depend on its place among them.
template <class T, class Open, class Step, class Put>
SKERRY_LANES_INLINE void sum_across(Lanes<T> lanes, int64_t begin, int64_t end, int64_t width,
                                    Open open, Step step, Put put) {
  constexpr int kPerLine = Lanes<T>::kVectorsPerLine;
  for (int64_t k = begin; k < end; k += kAbreast) {
    const auto entry = [&](int j) SKERRY_LANES_LAMBDA { return k + j < end ? k + j : end - 1; };
    const decltype(open(k)) pairs[] = {open(k), open(entry(1)), open(entry(2)), open(entry(3))};
    typename Lanes<T>::Vector sums[] = {lanes.all(0), lanes.all(0), lanes.all(0), lanes.all(0)};
    const auto advance = [&](int64_t i, int vectors, int64_t count) SKERRY_LANES_LAMBDA {
      SKERRY_LANES_UNROLL
      for (int j = 0; j < kAbreast; ++j) {
        lanes.prefetch_line(pairs[j].later + i);
        SKERRY_LANES_UNROLL
        for (int v = 0; v < vectors; ++v) {
          sums[j] = step(sums[j], pairs[j], i + v * lanes.step(), count);
        }
      }
    };
    int64_t i = 0;
    for (; i + kPerLine * lanes.step() <= width; i += kPerLine * lanes.step()) {
      advance(i, kPerLine, lanes.step());
    }
    for (; kPerLine > 1 && i + lanes.step() <= width; i += lanes.step()) {
      advance(i, 1, lanes.step());
    }
    if (i < width) advance(i, 1, width - i);
    typename Lanes<T>::Sum totals[kAbreast];
    lanes.sum_each(sums, totals);
    if (!lanes.leads()) continue;
    SKERRY_LANES_UNROLL
    for (int j = 0; j < kAbreast; ++j) put(entry(j), totals[j]);  // The last may come again.
  }
}

/// `sum_across` for dot products. Their bits do not depend on which of the two rows is which.
template <class T, class Open, class Put>
SKERRY_LANES_INLINE void dot_each(Lanes<T> lanes, int64_t begin, int64_t end, int64_t width,
                                  Open open, Put put) {
  const auto step = [&](auto sums, const auto& pair, int64_t i, int64_t n) SKERRY_LANES_LAMBDA {
    return lanes.mul_add(lanes.load(pair.own + i, n), lanes.load(pair.other + i, n), sums);
  };
  sum_across(lanes, begin, end, width, open, step, put);
}

}  // namespace skerry::gather::SKERRY_LANES_NAMESPACE
