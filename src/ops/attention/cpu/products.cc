// SDDMM and SpMM on the CPU, for a pattern that is mostly tiles. Others go straight to lists.h.
#include <algorithm>

#include "base/real.h"
#include "ops/attention/cpu/walk.h"
#include "ops/attention/lists.h"

namespace skerry::attention {
namespace {

template <class Sum>
class ProductPass {
 public:
  using Job = Product;

  Filter<Sum> turn_to(const Block& /*block*/) const { return {}; }

  template <class Engine>
  void drop(const Engine& /*engine*/) const {}

 protected:
  ProductPass(const Product& job, Arena<Sum>& arena) : job_(job), places_(arena.take(kPlaces)) {}

  Strided by_line() const { return block_.vectors(job_.by_line, job_.dtype, job_.width); }
  Strided by_neighbour() const { return block_.vectors(job_.by_neighbour, job_.dtype, job_.width); }
  Sum* values() const { return block_.per_entry<Sum>(job_.values); }

  const Product& job_;
  Sum* places_;
  Block block_{};
};

template <class Sum>
class SamplePass : public ProductPass<Sum> {
 public:
  SamplePass(const Product& job, const Primitives<Sum>& primitives, Arena<Sum>& arena)
      : ProductPass<Sum>(job, arena), own_(primitives, arena, job.width) {}

  void open(const Block& block) {
    this->block_ = block;
    own_.load(this->by_line(), block);
  }

  template <class Engine>
  void visit(const Engine& engine) {
    engine.multiply(own_, this->by_neighbour(), 1, this->places_);
    engine.write(this->places_, this->values());
  }

  // Lines have no sums.
  int64_t state_size() const { return 0; }
  void save(Sum* /*state*/) const {}
  void merge(int64_t /*line*/, const Sum* /*state*/) const {}
  void close() const {}

 private:
  Panel<Sum> own_;
};

template <class Sum>
class SumPass : public ProductPass<Sum> {
 public:
  SumPass(const Product& job, const Primitives<Sum>& primitives, Arena<Sum>& arena)
      : ProductPass<Sum>(job, arena), primitives_(primitives), sums_(arena.take_rows(job.width)) {}

  void open(const Block& block) {
    this->block_ = block;
    clear_sums(sums_, block);
  }

  template <class Engine>
  void visit(const Engine& engine) {
    engine.read(this->values(), this->places_);
    engine.accumulate(this->places_, this->by_neighbour(), kOnes<Sum>.data(), sums_);
  }

  int64_t state_size() const { return this->job_.width; }
  void save(Sum* state) const { std::copy_n(sums_.data, state_size(), state); }
  void merge(int64_t line, const Sum* state) { add_state(state, state_size(), sums_.row(line)); }

  void close() const {
    const Block& block = this->block_;
    primitives_.store(sums_, kOnes<Sum>.data(), 0, block.count, this->by_line().from(block.first));
  }

 private:
  const Primitives<Sum>& primitives_;
  Padded<Sum> sums_;
};

template <template <class> class Pass>
void queue_product(const Context& context, const Plan& plan, Lines lines, const Product& product) {
  const Route route{&plan.layout(context, lines), lines, product.dtype, product.slices,
                    product.width};
  visit_dtype<float, double>(sum_dtype(product.dtype), [&]<class Sum>() {
    queue_walk<Sum, Pass<Sum>>(context, route, product);
  });
}

bool is_mostly_listed(const Context& context, const Plan& plan) {
  return 2 * plan.layout(context, Lines::kRows).num_listed > plan.size();
}

}  // namespace

void sample_products(OnCpu /*on*/, const Context& context, const Plan& plan,
                     const Product& product) {
  if (!is_mostly_listed(context, plan)) {
    return queue_product<SamplePass>(context, plan, Lines::kRows, product);
  }
  walk_lists("sddmm", context, plan, Lines::kRows, ListOp::kDots,
             {.dtype = product.dtype,
              .slices = product.slices,
              .width = product.width,
              .by_line = product.by_line,
              .by_neighbour = product.by_neighbour,
              .out = product.values});
}

void sum_neighbours(OnCpu /*on*/, const Context& context, const Plan& plan, Lines lines,
                    const Product& product) {
  if (!is_mostly_listed(context, plan))
    return queue_product<SumPass>(context, plan, lines, product);
  walk_lists("spmm", context, plan, lines, ListOp::kSum,
             {.dtype = product.dtype,
              .slices = product.slices,
              .width = product.width,
              .by_neighbour = product.by_neighbour,
              .values = product.values,
              .out = product.by_line});
}

}  // namespace skerry::attention
