// The optimisers' kernels. Included once for each SIMD target and once for CUDA: see
// ops/gather/work.h. They are in the namespace of the lanes, where `process` is looked up.

namespace skerry::gather::SKERRY_LANES_NAMESPACE {

/// One item's part of each operand.
template <class Sum>
class Item {
 public:
  using Vector = typename Lanes<Sum>::Vector;

  SKERRY_LANES_INLINE Item(const optim::Operands& operands, int64_t item, Lanes<Sum> lanes)
      : lanes_(lanes),
        follows_(operands.follows),
        unscale_(static_cast<Sum>(operands.factors->gradient)) {
    const int64_t row = operands.rows != nullptr ? operands.rows[item] : item;
    const int64_t place = operands.places != nullptr ? operands.places[item] : item;
    const int64_t left = operands.size - row * operands.width;
    count_ = left < operands.width ? left : operands.width;
    g_count_ = place < 0 ? 0 : count_;
    g_ = operands.g[place < 0 ? 0 : place];
    p_ = operands.p[row];
    rounded_p_ = operands.rounded_p[row];
    m_ = operands.m.row<Sum>(row);
    v_ = operands.v.row<Sum>(row);
  }

  SKERRY_LANES_INLINE int64_t count() const { return count_; }
  SKERRY_LANES_INLINE Sum& row_sum() const { return *v_; }

  SKERRY_LANES_INLINE Vector g(int64_t i) const {
    return lanes_.load(g_ + i, g_count_ - i) * lanes_.all(unscale_);
  }
  SKERRY_LANES_INLINE Vector p(int64_t i) const {
    const Vector own = lanes_.load(p_ + i, count_ - i);
    if (!follows_) return own;
    const Vector seen = lanes_.load(rounded_p_ + i, count_ - i);
    return lanes_.if_equal(lanes_.rounded(own, rounded_p_.dtype), seen, own, seen);
  }
  SKERRY_LANES_INLINE Vector m(int64_t i) const { return lanes_.load(m_ + i, count_ - i); }
  SKERRY_LANES_INLINE Vector v(int64_t i) const { return lanes_.load(v_ + i, count_ - i); }

  SKERRY_LANES_INLINE void set_p(int64_t i, Vector p) const {
    lanes_.store(p, p_ + i, count_ - i);
    if (rounded_p_.data != nullptr) lanes_.store(p, rounded_p_ + i, count_ - i);
  }
  SKERRY_LANES_INLINE void set_m(int64_t i, Vector m) const { lanes_.store(m, m_ + i, count_ - i); }
  SKERRY_LANES_INLINE void set_v(int64_t i, Vector v) const { lanes_.store(v, v_ + i, count_ - i); }

 private:
  Lanes<Sum> lanes_;
  bool follows_;
  Sum unscale_;
  int64_t count_;
  int64_t g_count_;
  Reals g_;
  Reals p_;
  Reals rounded_p_;
  Sum* m_;
  Sum* v_;
};

/// Listed rows lie anywhere in memory, so a later one is asked for now.
template <class Sum>
SKERRY_LANES_INLINE void look_ahead(const optim::Operands& operands, int64_t item, int64_t v_count,
                                    Lanes<Sum> lanes) {
  constexpr int64_t kItemsAhead = 16;
  if (operands.rows == nullptr || item + kItemsAhead >= operands.items) return;
  const int64_t row = operands.rows[item + kItemsAhead];
  lanes.prefetch(operands.p[row], operands.width);
  if (operands.rounded_p.exists()) lanes.prefetch(operands.rounded_p[row], operands.width);
  if (operands.m.exists()) lanes.prefetch(operands.m[row], operands.width);
  if (operands.v.exists()) lanes.prefetch(operands.v[row], v_count);
}

/// A sum of squares. It moves to float64 at intervals, so that a long row loses no digits.
template <class Sum>
class SumOfSquares {
 public:
  SKERRY_LANES_INLINE explicit SumOfSquares(Lanes<Sum> lanes)
      : lanes_(lanes), recent_(lanes.all(0)) {}

  SKERRY_LANES_INLINE void add(typename Lanes<Sum>::Vector x) {
    constexpr int kInterval = 128;
    recent_ = lanes_.mul_add(x, x, recent_);
    if (++vectors_ % kInterval != 0) return;
    earlier_ = total();
    recent_ = lanes_.all(0);
  }

  SKERRY_LANES_INLINE double total() const { return earlier_ + lanes_.sum(recent_); }

 private:
  Lanes<Sum> lanes_;
  typename Lanes<Sum>::Vector recent_;
  double earlier_ = 0;
  unsigned vectors_ = 0;
};

/// Adam's formulas, which LAMB shares. 1 - b is taken in float64, where it does not cancel.
template <class Sum>
class Moments {
 public:
  using Vector = typename Lanes<Sum>::Vector;
  using L = Lanes<Sum>;

  SKERRY_LANES_INLINE explicit Moments(const optim::Adam& adam)
      : b1_(L::all(adam.b1)),
        b2_(L::all(adam.b2)),
        rest1_(L::all(1 - adam.b1)),
        rest2_(L::all(1 - adam.b2)),
        m_factor_(L::all(adam.operands.factors->m)),
        root_v_factor_(L::all(adam.operands.factors->root_v)),
        eps_(L::all(adam.eps)),
        wd_(L::all(adam.wd_of_update)) {}

  SKERRY_LANES_INLINE Vector update(Vector m, Vector v, Vector p) const {
    return L::mul_add(wd_, p, m * m_factor_ / L::mul_add(L::sqrt(v), root_v_factor_, eps_));
  }

  /// Stores the new moments, and returns the update.
  SKERRY_LANES_INLINE Vector advance(const Item<Sum>& item, int64_t i, Vector g, Vector p) const {
    const Vector m = L::mul_add(b1_, item.m(i), rest1_ * g);
    const Vector v = L::mul_add(b2_, item.v(i), rest2_ * g * g);
    item.set_m(i, m);
    item.set_v(i, v);
    return update(m, v, p);
  }

 private:
  Vector b1_, b2_, rest1_, rest2_, m_factor_, root_v_factor_, eps_, wd_;
};

SKERRY_LANES_INLINE void process(const optim::BeginStep& job, int64_t /*item*/,
                                 Lanes<double> /*lanes*/) {
  optim::Factors& factors = *job.factors;
  factors = {false, 1, 1, 1};
  if (job.skip_flag != nullptr) factors.skips = *job.skip_flag != 0;
  if (job.skip_number.data != nullptr) factors.skips = job.skip_number.get<double>(0) != 0;
  if (factors.skips) return;
  if (job.grad_scale.data != nullptr) factors.gradient = 1 / job.grad_scale.get<double>(0);
  double b1pow = 0;
  double b2pow = 0;
  if (job.step != nullptr) {
    if (*job.step < INT64_MAX) ++*job.step;
    const auto step = static_cast<double>(*job.step);
    b1pow = ::pow(job.b1, step);
    b2pow = ::pow(job.b2, step);
  } else if (job.b1pow.data != nullptr) {
    b1pow = job.b1pow.get<double>(0);
    b2pow = job.b2pow.get<double>(0);
    job.b1pow.set(0, b1pow * job.b1);
    job.b2pow.set(0, b2pow * job.b2);
  }
  factors.m = 1 / (1 - b1pow);
  factors.root_v = 1 / ::sqrt(1 - b2pow);
}

/// g + wd p. Without decay it is g, even beside an infinite p.
template <class Sum, class Vector>
SKERRY_LANES_INLINE Vector decayed(Vector g, Vector p, double wd, Lanes<Sum> lanes) {
  return wd != 0 ? lanes.mul_add(lanes.all(wd), p, g) : g;
}

template <class Sum>
SKERRY_LANES_INLINE void process(const optim::Sgd& job, int64_t index, Lanes<Sum> lanes) {
  if (job.operands.factors->skips) return;
  look_ahead(job.operands, index, 0, lanes);
  const Item<Sum> item(job.operands, index, lanes);
  const auto momentum = lanes.all(job.momentum);
  for (int64_t i = 0; i < item.count(); i += lanes.step()) {
    const auto p = item.p(i);
    auto direction = decayed(item.g(i), p, job.wd, lanes);
    if (job.momentum != 0) {
      const auto m = lanes.mul_add(momentum, item.m(i), direction);
      item.set_m(i, m);
      direction = job.nesterov ? lanes.mul_add(momentum, m, direction) : m;
    }
    item.set_p(i, lanes.mul_add(lanes.all(-job.lr), direction, p));
  }
}

template <class Sum>
SKERRY_LANES_INLINE void process(const optim::RowwiseAdagrad& job, int64_t index,
                                 Lanes<Sum> lanes) {
  if (job.operands.factors->skips) return;
  look_ahead(job.operands, index, 1, lanes);
  const Item<Sum> item(job.operands, index, lanes);
  SumOfSquares<Sum> squares(lanes);
  for (int64_t i = 0; i < item.count(); i += lanes.step()) {
    squares.add(decayed(item.g(i), item.p(i), job.wd, lanes));
  }
  const Sum sum = item.row_sum() + static_cast<Sum>(squares.total()) / item.count();
  lanes.sync();  // All have read the old sum.
  if (lanes.leads()) item.row_sum() = sum;
  const Sum rate = static_cast<Sum>(job.lr) / (::sqrt(sum) + static_cast<Sum>(job.eps));
  for (int64_t i = 0; i < item.count(); i += lanes.step()) {
    const auto p = item.p(i);
    item.set_p(i, lanes.mul_add(lanes.all(-rate), decayed(item.g(i), p, job.wd, lanes), p));
  }
}

template <class Sum>
SKERRY_LANES_INLINE void process(const optim::Adam& job, int64_t index, Lanes<Sum> lanes) {
  if (job.operands.factors->skips) return;
  look_ahead(job.operands, index, job.operands.width, lanes);
  const Item<Sum> item(job.operands, index, lanes);
  const Moments<Sum> moments(job);
  for (int64_t i = 0; i < item.count(); i += lanes.step()) {
    const auto p = item.p(i);
    const auto u = moments.advance(item, i, decayed(item.g(i), p, job.wd_of_gradient, lanes), p);
    item.set_p(i, lanes.mul_add(lanes.all(-job.lr), u, p));
  }
}

}  // namespace skerry::gather::SKERRY_LANES_NAMESPACE
