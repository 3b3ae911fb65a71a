// Look-ups, and sums of listed rows. Included as ops/gather/engine-inl.h is, after it.

namespace skerry::gather::SKERRY_LANES_NAMESPACE {

using rows::kChunk, rows::kChunkBits, rows::Terms;

template <class T>
SKERRY_LANES_INLINE const T* later_row(const Terms& terms, int64_t k) {
  return terms.source.row<T>(terms.rows[k + kLookahead < terms.count ? k + kLookahead : k]);
}

template <class T, class Sums>
SKERRY_LANES_INLINE void add_terms(Sums& strip, const Terms& terms, int64_t begin, int64_t end,
                                   Lanes<T> lanes) {
  using Sum = typename Lanes<T>::Sum;
  const auto* weights = static_cast<const Sum*>(terms.weights);
  const auto for_each_term = [&]<class Element>(Element, auto add) SKERRY_LANES_LAMBDA {
    for (int64_t k = begin; k < end; ++k) {
      strip.prefetch(later_row<Element>(terms, k));
      const int64_t row = terms.rows[k];
      if (row == terms.skipped) continue;
      add(terms.source.row<Element>(row), weights != nullptr ? weights[k] : 1);
    }
  };
  if constexpr (std::is_same_v<T, float>) {
    if (terms.source.first.dtype == DType::kUInt8) {
      return for_each_term(uint8_t{}, [&](const uint8_t* codes, Sum weight) SKERRY_LANES_LAMBDA {
        float coding[2];
        memcpy(coding, codes + terms.width, sizeof(coding));
        const auto scale = lanes.all(weight * coding[0]);
        const auto offset = lanes.all(weight * coding[1]);
        strip.update([&](auto sum, int64_t i, int64_t count) SKERRY_LANES_LAMBDA {
          return sum + lanes.mul_add(scale, lanes.load(strip.at(codes) + i, count), offset);
        });
      });
    }
  }
  for_each_term(T{}, [&](const T* row, Sum weight) SKERRY_LANES_LAMBDA { strip.add(row, weight); });
}

/// Adds `count` whole chunks of a level, which start at position `begin` of the list.
template <class Sums>
SKERRY_LANES_INLINE void add_chunks(Sums& strip, const rows::ChunkSums& chunks, int level,
                                    int64_t begin, int64_t count) {
  const int64_t first_row = ((begin - 1) >> (kChunkBits * (level + 1))) + 1;
  for (int64_t i = 0; i < count; ++i) {
    strip.add(chunks.levels[level].row<typename Sums::Sum>(first_row + i), 1);
  }
}

template <class T>
SKERRY_LANES_INLINE void process(const rows::SumChunks& job, int64_t item, Lanes<T> lanes) {
  const int64_t span = kChunk << (kChunkBits * job.level);
  const int64_t segment = job.segments.find(item * span);
  if (segment == job.segments.count) return;
  const int64_t start = job.segments.starts[segment];
  const int64_t begin = start + ((item * span - start) & -span);
  if (begin + span > job.segments.starts[segment + 1]) return;
  for_each_strip(lanes, job.terms.width, [&](auto& strip) SKERRY_LANES_LAMBDA {
    if (job.level == 0) {
      add_terms(strip, job.terms, begin, begin + kChunk, lanes);
    } else {
      add_chunks(strip, job.chunks, job.level - 1, begin, kChunk);
    }
    strip.store(job.chunks.levels[job.level].row<typename Lanes<T>::Sum>(item));
  });
}

template <class T>
SKERRY_LANES_INLINE void process(const rows::SumSegments& job, int64_t segment, Lanes<T> lanes) {
  using Sum = typename Lanes<T>::Sum;
  const rows::SumOutput& output = job.output;
  const int64_t start = job.segments.starts[segment];
  const int64_t end = job.segments.starts[segment + 1];
  const Reals out = output.out[output.rows != nullptr ? output.rows[segment] : segment];
  for_each_strip(lanes, job.terms.width, [&](auto& strip) SKERRY_LANES_LAMBDA {
    int64_t begin = start;
    for (int level = rows::kChunkLevels - 1; end - begin >= kChunk; --level) {
      const int bits = kChunkBits * (level + 1);
      const int64_t count = (end - begin) >> bits;
      add_chunks(strip, job.chunks, level, begin, count);
      begin += count << bits;
    }
    add_terms(strip, job.terms, begin, end, lanes);
    if (output.mean) {
      const int64_t count = output.counts != nullptr ? output.counts[segment] : end - start;
      const auto divisor = lanes.all(static_cast<Sum>(count > 1 ? count : 1));
      strip.update([&](auto sum, int64_t, int64_t) SKERRY_LANES_LAMBDA { return sum / divisor; });
    }
    out.element_bytes == sizeof(Sum) ? strip.store(out.as<Sum>()) : strip.store(out);
  });
}

template <class T>
SKERRY_LANES_INLINE void process(const rows::CopyRows& job, int64_t k, Lanes<T> lanes) {
  const Terms& terms = job.terms;
  if (k + kLookahead < terms.count) {
    lanes.prefetch(terms.source[terms.rows[k + kLookahead]], terms.width);
  }
  const T* from = terms.source.row<T>(terms.rows[k]);
  for (int64_t i = 0; i < terms.width; i += lanes.step()) {
    lanes.store(lanes.load(from + i, terms.width - i), job.out.row<T>(k) + i, terms.width - i);
  }
}

template <class T>
SKERRY_LANES_INLINE void process(const rows::DotRows& job, int64_t item, Lanes<T> lanes) {
  const Terms& terms = job.terms;
  const auto open = [&](int64_t k) SKERRY_LANES_LAMBDA {
    return RowPair<T, T>{job.others.row<T>(job.owners[k]), terms.source.row<T>(terms.rows[k]),
                         later_row<T>(terms, k)};
  };
  const auto put = [&](int64_t k, auto product) SKERRY_LANES_LAMBDA {
    job.out.set(k, terms.rows[k] == terms.skipped ? 0 : product);
  };
  const int64_t end = (item + 1) * kAbreast;
  dot_each(lanes, end - kAbreast, end < terms.count ? end : terms.count, terms.width, open, put);
}

}  // namespace skerry::gather::SKERRY_LANES_NAMESPACE
