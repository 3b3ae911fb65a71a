// The gather engine's two loops on a batch of listed entries. Included after the engine.

namespace skerry::attention::HWY_NAMESPACE {

namespace engine = gather::HWY_NAMESPACE;

template <class T>
void dots(const Batch& given, Padded<SumType<T>> own, Strided others, SumType<T> scale,
          SumType<T>* out) {
  using Sum = SumType<T>;
  const Batch batch = given;  // The stores are known to leave it alone.
  const auto open = [&](int64_t e) SKERRY_INLINE_LAMBDA {
    return engine::RowPair<Sum, T>{own.row(batch.lines[e]), row_of<T>(others, batch.neighbours[e]),
                                   row_of<T>(others, batch.neighbours[e + kAhead])};
  };
  engine::dot_each(engine::Lanes<T>(), 0, batch.count, others.width, open,
                   [&](int64_t e, Sum product) SKERRY_INLINE_LAMBDA { out[e] = scale * product; });
}

template <class T>
void combine(const Batch& given, const SumType<T>* weights, Strided others, const SumType<T>* keep,
             Padded<SumType<T>> sums) {
  const Batch batch = given;
  const engine::Lanes<T> lanes;
  engine::for_each_strip(lanes, others.width, [&](auto& strip) SKERRY_INLINE_LAMBDA {
    int64_t e = 0;
    for (int64_t s = 0; s < batch.num_segments; ++s) {
      const Segment segment = batch.segments[s];
      strip.fill(0);
      for (; e < segment.end; ++e) {
        strip.prefetch(row_of<T>(others, batch.neighbours[e + kAhead]));
        strip.add(row_of<T>(others, batch.neighbours[e]), weights[e]);
      }
      strip.add(sums.row(segment.line), keep[segment.line]);
      strip.store(sums.row(segment.line));
    }
  });
}

}  // namespace skerry::attention::HWY_NAMESPACE
