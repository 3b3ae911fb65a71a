// The gradients of fused attention on the CPU: a pass over the rows for the queries, and one over
// the transpose for keys and values. Both recompute the weights, with the bits that forward had.
#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <type_traits>

#include "base/real.h"
#include "ops/attention/cpu/walk.h"
#include "ops/attention/kernels.h"

namespace skerry::attention {
namespace {

template <class Sum>
struct BackwardJob {
  Attention problem;
  AttentionGradients grads;
  int64_t rows;
  RowTerms<Sum>* terms;  // [slices, rows]: the first pass writes them for the second.
};

/// What the two passes share. A block's lines have one vector on the side of the scores and one on
/// the side of the values: q and grad_out for rows, k and v for columns.
template <class Sum>
class Gradients {
 public:
  using Job = BackwardJob<Sum>;

  Gradients(const Job& job, const Primitives<Sum>& primitives, Arena<Sum>& arena)
      : job_(job),
        in_(job.problem),
        primitives_(primitives),
        scale_(static_cast<Sum>(in_.scale)),
        score_side_(primitives, arena, in_.key_width),
        value_side_(primitives, arena, in_.value_width),
        weights_(arena.take(kPlaces)),
        slopes_(arena.take(kPlaces)),
        by_entry_(arena.take(kPlaces)) {}

 protected:
  Strided like_keys(const Vectors& all, int64_t group = 1) const {
    return block_.vectors(all, in_.dtype, in_.key_width, group);
  }

  Strided like_values(const Vectors& all, int64_t group = 1) const {
    return block_.vectors(all, in_.dtype, in_.value_width, group);
  }

  /// From scores in `weights_` and grad_out·value in `slopes_`, to weight × kept and the scores'
  /// gradient.
  template <class Engine>
  void differentiate(const Engine& engine, const RowTerms<Sum>* terms) const {
    add_entries(engine, block_.per_entry<Sum>(in_.bias), by_entry_, weights_);
    const Dropout& dropout = in_.dropout;
    if (dropout.is_on()) engine.draw(dropout, dropout.key_of(block_.slice), by_entry_);
    engine.differentiate(weights_, slopes_, dropout.is_on() ? by_entry_ : nullptr, terms);
    add_entries(engine, block_.per_entry<Sum>(job_.grads.grad_scores), by_entry_, slopes_);
  }

  const Job& job_;
  const Attention& in_;
  const Primitives<Sum>& primitives_;
  Sum scale_;
  Panel<Sum> score_side_;
  Panel<Sum> value_side_;
  Sum* weights_;
  Sum* slopes_;
  Sum* by_entry_;
  Block block_{};
};

template <class Sum>
class RowPass : public Gradients<Sum> {
 public:
  RowPass(const BackwardJob<Sum>& job, const Primitives<Sum>& primitives, Arena<Sum>& arena)
      : Gradients<Sum>(job, primitives, arena), sums_(arena.take_rows(job.problem.key_width)) {}

  void open(const Block& block) {
    block_ = block;
    score_side_.load(like_keys(in_.q), block);
    value_side_.load(like_values(job_.grads.grad_out), block);
    clear_sums(sums_, block);
    std::array<int32_t, kTile + kAhead> rows{};
    std::iota(rows.begin(), rows.begin() + block.count, 0);
    const Batch diagonal{rows.data(), kCounting.data(), block.count, nullptr, 0};
    primitives_.dots(diagonal, value_side_.rows(), like_values(in_.out).from(block.first), 1,
                     slopes_);
    const Sum* statistics = static_cast<const Sum*>(in_.statistics) + 2 * first_row();
    for (int64_t line = 0; line < block.count; ++line) {
      terms_[line] = {statistics[2 * line], statistics[2 * line + 1], slopes_[line]};
    }
  }

  Filter<Sum> turn_to(const Block& block) const { return Filter<Sum>::of(in_, block); }

  template <class Engine>
  void visit(Engine& engine) {
    constexpr bool kTakesEdges = std::is_same_v<Engine, ListEngine<Sum>>;
    const AttentionGradients& grads = job_.grads;
    const Strided keys = like_keys(in_.k, in_.group);
    engine.multiply(score_side_, keys, scale_, weights_);
    engine.multiply(value_side_, like_values(in_.v, in_.group), 1, slopes_);
    if constexpr (kTakesEdges) {
      if (in_.edge_keys) {
        engine.add_edge_products(score_side_, like_keys(in_.edge_keys), scale_, weights_);
      }
      if (in_.edge_values) {
        engine.add_edge_products(value_side_, like_values(in_.edge_values), 1, slopes_);
      }
    }
    this->differentiate(engine, terms_.data());
    if (Sum* out = block_.template per_entry<Sum>(grads.bias)) engine.write(slopes_, out);
    engine.accumulate(slopes_, keys, kOnes<Sum>.data(), sums_);
    if constexpr (kTakesEdges) {
      if (in_.edge_keys) engine.accumulate_edges(slopes_, like_keys(in_.edge_keys), sums_);
      if (grads.edge_keys) {
        engine.store_edges(slopes_, scale_, score_side_, like_keys(grads.edge_keys));
      }
      if (grads.edge_values) {
        engine.store_edges(weights_, 1, value_side_, like_values(grads.edge_values));
      }
    }
  }

  template <class Engine>
  void drop(const Engine& engine) const {
    const AttentionGradients& grads = job_.grads;
    if (!grads.bias && !grads.edge_keys && !grads.edge_values) return;
    engine.for_each_removed([&](int64_t entry) {
      const auto zero = [&](Strided edges) {
        std::memset(edges.from(entry).data, 0, edges.width * itemsize(in_.dtype));
      };
      if (grads.bias) block_.template per_entry<Sum>(grads.bias)[entry] = 0;
      if (grads.edge_keys) zero(like_keys(grads.edge_keys));
      if (grads.edge_values) zero(like_values(grads.edge_values));
    });
  }

  int64_t state_size() const { return in_.key_width; }
  void save(Sum* state) const { std::copy_n(sums_.data, state_size(), state); }
  void merge(int64_t line, const Sum* state) { add_state(state, state_size(), sums_.row(line)); }

  void close() const {
    primitives_.store(sums_, &scale_, 0, block_.count, like_keys(job_.grads.q).from(block_.first));
    std::copy_n(terms_.begin(), block_.count, job_.terms + first_row());
  }

 private:
  using Base = Gradients<Sum>;
  using Base::block_, Base::in_, Base::job_, Base::like_keys, Base::like_values, Base::primitives_,
      Base::scale_, Base::score_side_, Base::slopes_, Base::value_side_, Base::weights_;

  int64_t first_row() const { return block_.slice * job_.rows + block_.first; }

  Padded<Sum> sums_;
  std::array<RowTerms<Sum>, kTile> terms_;
};

template <class Sum>
class ColumnPass : public Gradients<Sum> {
 public:
  ColumnPass(const BackwardJob<Sum>& job, const Primitives<Sum>& primitives, Arena<Sum>& arena)
      : Gradients<Sum>(job, primitives, arena),
        key_sums_(arena.take_rows(job.problem.key_width)),
        value_sums_(arena.take_rows(job.problem.value_width)),
        spare_(arena.take_rows(std::max(job.problem.key_width, job.problem.value_width))) {}

  void open(const Block& block) {
    block_ = block;
    score_side_.load(like_keys(in_.k, in_.group), block);
    value_side_.load(like_values(in_.v, in_.group), block);
    clear_sums(key_sums_, block);
    clear_sums(value_sums_, block);
  }

  Filter<Sum> turn_to(const Block& block) {
    block_ = block;
    return Filter<Sum>::of(in_, block);
  }

  template <class Engine>
  void visit(Engine& engine) {
    const Strided queries = like_keys(in_.q);
    const Strided grad_out = like_values(job_.grads.grad_out);
    engine.multiply(score_side_, queries, scale_, weights_);
    engine.multiply(value_side_, grad_out, 1, slopes_);
    if constexpr (std::is_same_v<Engine, ListEngine<Sum>>) {
      if (in_.edge_keys) {
        engine.add_edge_products(queries, like_keys(in_.edge_keys), scale_, spare_, weights_);
      }
      if (in_.edge_values) {
        engine.add_edge_products(grad_out, like_values(in_.edge_values), 1, spare_, slopes_);
      }
    }
    this->differentiate(engine, job_.terms + block_.slice * job_.rows);
    engine.accumulate(weights_, grad_out, kOnes<Sum>.data(), value_sums_);
    engine.accumulate(slopes_, queries, kOnes<Sum>.data(), key_sums_);
  }

  template <class Engine>
  void drop(const Engine& /*engine*/) const {}

  int64_t state_size() const { return in_.key_width + in_.value_width; }

  void save(Sum* state) const {
    std::copy_n(value_sums_.data, in_.value_width,
                std::copy_n(key_sums_.data, in_.key_width, state));
  }

  void merge(int64_t line, const Sum* state) {
    add_state(state, in_.key_width, key_sums_.row(line));
    add_state(state + in_.key_width, in_.value_width, value_sums_.row(line));
  }

  void close() const {
    primitives_.store(key_sums_, &scale_, 0, block_.count,
                      like_keys(job_.grads.k, in_.group).from(block_.first));
    primitives_.store(value_sums_, kOnes<Sum>.data(), 0, block_.count,
                      like_values(job_.grads.v, in_.group).from(block_.first));
  }

 private:
  using Base = Gradients<Sum>;
  using Base::block_, Base::in_, Base::job_, Base::like_keys, Base::like_values, Base::primitives_,
      Base::scale_, Base::score_side_, Base::slopes_, Base::value_side_, Base::weights_;

  Padded<Sum> key_sums_;
  Padded<Sum> value_sums_;
  Padded<Sum> spare_;
};

}  // namespace

void attend_backward(OnCpu /*on*/, const Context& context, const Plan& plan,
                     const Attention& problem, const AttentionGradients& grads) {
  visit_dtype<float, double>(sum_dtype(problem.dtype), [&]<class Sum>() {
    Buffer<RowTerms<Sum>> terms(context, problem.slices.count() * plan.rows);
    const BackwardJob<Sum> job{problem, grads, plan.rows, terms.data()};
    queue_walk<Sum, RowPass<Sum>>(context, route_of(context, plan, problem, Lines::kRows), job);
    queue_walk<Sum, ColumnPass<Sum>>(context, route_of(context, plan, problem, Lines::kColumns),
                                     job);
  });
}

}  // namespace skerry::attention
