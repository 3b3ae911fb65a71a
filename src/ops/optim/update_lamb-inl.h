// LAMB's kernels. Included as update-inl.h is, after it.

namespace skerry::gather::SKERRY_LANES_NAMESPACE {

/// What to multiply elements by, so that the sum of their `squares` stays in the range of a `Sum`.
template <class Sum>
SKERRY_LANES_INLINE double scale_for(double squares) {
  if (std::is_same_v<Sum, double>) return 1;
  if (squares < 0x1p-80) return 0x1p80;
  return squares > 0x1p127 ? 0x1p-80 : 1;
}

template <class Sum>
SKERRY_LANES_INLINE optim::Squares advance_moments(const Item<Sum>& item,
                                                   const Moments<Sum>& moments, Lanes<Sum> lanes) {
  SumOfSquares<Sum> p_squares(lanes);
  SumOfSquares<Sum> u_squares(lanes);
  for (int64_t i = 0; i < item.count(); i += lanes.step()) {
    const auto p = item.p(i);
    p_squares.add(p);
    u_squares.add(moments.advance(item, i, item.g(i), p));
  }
  const optim::Squares squares{p_squares.total(), u_squares.total()};
  const double p_scale = scale_for<Sum>(squares.p);
  const double u_scale = scale_for<Sum>(squares.u);
  if (p_scale == 1 && u_scale == 1) return squares;

  p_squares = u_squares = SumOfSquares<Sum>(lanes);
  for (int64_t i = 0; i < item.count(); i += lanes.step()) {
    const auto p = item.p(i);
    p_squares.add(p * lanes.all(p_scale));
    u_squares.add(moments.update(item.m(i), item.v(i), p) * lanes.all(u_scale));
  }
  return {p_squares.total() / (p_scale * p_scale), u_squares.total() / (u_scale * u_scale)};
}

template <class Sum>
SKERRY_LANES_INLINE void move_parameter(const Item<Sum>& item, const Moments<Sum>& moments,
                                        optim::Squares squares, double lr, Lanes<Sum> lanes) {
  const double trust = squares.p > 0 && squares.u > 0 ? ::sqrt(squares.p / squares.u) : 1;
  const auto rate = lanes.all(-lr * trust);
  for (int64_t i = 0; i < item.count(); i += lanes.step()) {
    const auto p = item.p(i);
    item.set_p(i, lanes.mul_add(rate, moments.update(item.m(i), item.v(i), p), p));
  }
}

template <class Sum>
SKERRY_LANES_INLINE void process(const optim::LambRows& job, int64_t index, Lanes<Sum> lanes) {
  const optim::Operands& operands = job.adam.operands;
  if (operands.factors->skips) return;
  look_ahead(operands, index, operands.width, lanes);
  const Item<Sum> item(operands, index, lanes);
  const Moments<Sum> moments(job.adam);
  move_parameter(item, moments, advance_moments(item, moments, lanes), job.adam.lr, lanes);
}

template <class Sum>
SKERRY_LANES_INLINE void process(const optim::LambMoments& job, int64_t index, Lanes<Sum> lanes) {
  if (job.adam.operands.factors->skips) return;
  const Item<Sum> item(job.adam.operands, index, lanes);
  const optim::Squares squares = advance_moments(item, Moments<Sum>(job.adam), lanes);
  if (lanes.leads()) job.squares.set(index, squares);
}

SKERRY_LANES_INLINE void process(const optim::AddSquares& job, int64_t index, Lanes<double> lanes) {
  if (job.factors->skips) return;
  const int64_t begin = index * optim::AddSquares::kRun;
  const int64_t left = job.count - begin;
  const int64_t end = begin + (left < optim::AddSquares::kRun ? left : optim::AddSquares::kRun);
  auto p = lanes.all(0);
  auto u = lanes.all(0);
  for (int64_t i = begin; i < end; i += lanes.step()) {
    p = p + lanes.load(job.from.p + i, end - i);
    u = u + lanes.load(job.from.u + i, end - i);
  }
  const optim::Squares total{lanes.sum(p), lanes.sum(u)};
  if (lanes.leads()) job.to.set(index, total);
}

template <class Sum>
SKERRY_LANES_INLINE void process(const optim::LambParameter& job, int64_t index, Lanes<Sum> lanes) {
  const optim::Operands& operands = job.adam.operands;
  if (operands.factors->skips) return;
  // From the end, which the first pass has left in the cache.
  const Item<Sum> item(operands, operands.items - 1 - index, lanes);
  move_parameter(item, Moments<Sum>(job.adam), job.total.get(0), job.adam.lr, lanes);
}

}  // namespace skerry::gather::SKERRY_LANES_NAMESPACE
