// Fused attention on the CPU, with an online softmax.
#include <algorithm>
#include <cmath>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/real.h"
#include "ops/attention/cpu/patches.h"
#include "ops/attention/cpu/walk.h"
#include "ops/attention/kernels.h"

namespace skerry::attention {
namespace {

template <class Sum>
class ForwardPass {
 public:
  struct Job {
    Attention problem;
    PerEntry scores;
    int64_t rows;
  };

  ForwardPass(const Job& job, const Primitives<Sum>& primitives, Arena<Sum>& arena)
      : job_(job),
        in_(job.problem),
        primitives_(primitives),
        queries_(primitives, arena, in_.key_width),
        sums_(arena.take_rows(in_.value_width)),
        scores_(arena.take(kPlaces)),
        spare_(arena.take(kPlaces)),
        running_{arena.take(kTile), arena.take(kTile), arena.take(kTile)} {}

  void open(const Block& block) {
    block_ = block;
    queries_.load(block.vectors(in_.q, in_.dtype, in_.key_width), block);
    clear_sums(sums_, block);
    std::fill_n(running_.greatest, kTile, kRemoved<Sum>);
    std::fill_n(running_.sum, kTile, 0);
  }

  Filter<Sum> turn_to(const Block& block) {
    keys_ = block.vectors(in_.k, in_.dtype, in_.key_width, in_.group);
    values_ = block.vectors(in_.v, in_.dtype, in_.value_width, in_.group);
    return Filter<Sum>::of(in_, block);
  }

  template <class Engine>
  void visit(Engine& engine) {
    constexpr bool kTakesEdges = std::is_same_v<Engine, ListEngine<Sum>>;
    const auto scale = static_cast<Sum>(in_.scale);
    Sum* scores = scores_;
    engine.multiply(queries_, keys_, scale, scores);
    if constexpr (kTakesEdges) {
      if (in_.edge_keys) {
        const Strided edges = block_.vectors(in_.edge_keys, in_.dtype, in_.key_width);
        engine.add_edge_products(queries_, edges, scale, scores);
      }
    }
    add_entries(engine, block_.per_entry<Sum>(in_.bias), spare_, scores);
    if (Sum* out = block_.per_entry<Sum>(job_.scores)) engine.write(scores, out);
    Sum* weights = engine.soften(scores, spare_, running_);
    if (in_.dropout.is_on()) {
      Sum* kept = weights == scores ? spare_ : scores;
      engine.draw(in_.dropout, in_.dropout.key_of(block_.slice), kept);
      for (int64_t i = engine.first_place(); i < engine.end_place(); ++i) weights[i] *= kept[i];
    }
    engine.accumulate(weights, values_, running_.keep, sums_);
    if constexpr (kTakesEdges) {
      if (in_.edge_values) {
        const Strided edges = block_.vectors(in_.edge_values, in_.dtype, in_.value_width);
        engine.accumulate_edges(weights, edges, sums_);
      }
    }
  }

  template <class Engine>
  void drop(const Engine& engine) {
    if (Sum* out = block_.per_entry<Sum>(job_.scores)) {
      engine.for_each_removed([=](int64_t entry) { out[entry] = kRemoved<Sum>; });
    }
  }

  int64_t state_size() const { return in_.value_width + 2; }

  void save(Sum* state) const {
    state[0] = running_.greatest[0];
    state[1] = running_.sum[0];
    std::copy_n(sums_.data, in_.value_width, state + 2);
  }

  void merge(int64_t line, const Sum* state) {
    if (state[1] == 0) return;
    const Sum greatest = std::max(running_.greatest[line], state[0]);
    const Sum ours = std::exp(running_.greatest[line] - greatest);
    const Sum theirs = std::exp(state[0] - greatest);
    running_.greatest[line] = greatest;
    running_.sum[line] = running_.sum[line] * ours + state[1] * theirs;
    Sum* sums = sums_.row(line);
    for (int64_t i = 0; i < in_.value_width; ++i) sums[i] = sums[i] * ours + state[2 + i] * theirs;
  }

  void close() const {
    Sum* statistics =
        static_cast<Sum*>(in_.statistics) + 2 * (block_.slice * job_.rows + block_.first);
    for (int64_t line = 0; line < block_.count; ++line) {
      const bool is_empty = running_.sum[line] == 0;
      statistics[2 * line] = is_empty ? 0 : running_.greatest[line];
      statistics[2 * line + 1] = is_empty ? 0 : 1 / running_.sum[line];
    }
    const Strided out = block_.vectors(in_.out, in_.dtype, in_.value_width);
    primitives_.store(sums_, statistics + 1, 2, block_.count, out.from(block_.first));
  }

 private:
  const Job& job_;
  const Attention& in_;
  const Primitives<Sum>& primitives_;
  Panel<Sum> queries_;
  Padded<Sum> sums_;
  Sum* scores_;
  Sum* spare_;
  Running<Sum> running_;
  Block block_{};
  Strided keys_{};
  Strided values_{};
};

}  // namespace

void attend(OnCpu /*on*/, const Context& context, const Plan& plan, const Attention& problem,
            const PerEntry& scores) {
  Route route = route_of(context, plan, problem, Lines::kRows);
  std::vector<Patch> patches = scores ? std::vector<Patch>() : find_patches(plan, problem);
  Buffer<bool> is_extreme(context, patches.empty() ? 0 : 1);
  if (!patches.empty()) {
    attend_in_patches(context, {.problem = problem,
                                .rows = plan.rows,
                                .patches = std::move(patches),
                                .is_extreme = is_extreme.data()});
    route.is_needed = is_extreme.data();
  }
  visit_dtype<float, double>(sum_dtype(problem.dtype), [&]<class Sum>() {
    queue_walk<Sum, ForwardPass<Sum>>(context, route, {problem, scores, plan.rows});
  });
}

}  // namespace skerry::attention
