// The sum of features on different sites of one grid: `union_sites` and `sparse_add`.
#include <utility>

#include "network/graph/op.h"
#include "network/run/frame.h"
#include "ops/rowwise/kernels.h"
#include "skerry/runtime/transfer.h"

namespace skerry::nn {
namespace {

void check_same_grid(std::string_view op, const Dims& first, const Dims& other) {
  if (first != other) fail(op, "it adds grids of shapes {} and {}", first, other);
}

void check_can_be_added(const Operands& operands, const SitesType& sites) {
  if (!sites.has_edge()) operands.fail("sparse_add needs an input with a 'shape'");
  check_same_grid(operands.where(), operands.sites(0).shape, sites.shape);
  if (sites.past_edge != operands.sites(0).past_edge)
    operands.fail("only some of its inputs' sites may lie past the edge");
}

class UnionSites final : public Op {
 public:
  explicit UnionSites(Attributes& /*attributes*/) {}

  Types result_types(const Operands& operands) const override {
    const SitesType& first = operands.sites(0);
    for (size_t i = 0; i < operands.size(); ++i) check_can_be_added(operands, operands.sites(i));
    return {SitesType{first.shape, first.past_edge}};
  }

  Reach reach(const ReachQuery& query) const override { return query.joined(); }
  Kernel prepare(const Setup& /*setup*/) const override { return run; }

 private:
  static void run(Frame& frame) {
    const Context& context = frame.context();
    const Level* widest = &frame.level(0);  // The one with the most batch items.
    int64_t count = 0;
    for (size_t i = 0; i < frame.size(); ++i) {
      const Level& part = frame.level(i);
      check_same_grid(frame.where(), widest->shape, part.shape);
      if (part.side.sites->batches > widest->side.sites->batches) widest = &part;
      count += part.rows;
    }
    if (count >= kMaxRows)
      fail(frame.where(), "a sum has {} sites, but the limit is {}", count, kMaxRows - 1);
    Buffer<uint64_t> keys(context, count);
    for (size_t i = 0; i < frame.size(); ++i) {
      const Level& part = frame.level(i);
      count -= part.rows;
      copy_async(context.stream(), part.side.sites->keys, keys.subview(count, part.rows));
    }
    const conv::Grid grid = conv::Grid::checked(frame.where(), widest->side.shape);
    Level all = Level::of(conv::distinct_side(frame.where(), context, std::move(keys), grid,
                                              widest->side, frame.room()),
                          *widest);
    all.shape = widest->shape;
    frame.give(std::move(all));
  }
};

/// Its first operand is the sites of the sum.
class SparseAdd final : public Op {
 public:
  explicit SparseAdd(Attributes& /*attributes*/) {}

  Types result_types(const Operands& operands) const override {
    const int64_t channels = operands.features(1).channels;
    for (size_t i = 1; i < operands.size(); ++i) {
      const RowsType& term = operands.features(i);
      if (term.channels != channels)
        operands.fail("its inputs have {} and {} channels", channels, term.channels);
      check_can_be_added(operands, operands.sites_of(i));
    }
    return {RowsType{operands.id(0), channels}};
  }

  Reach reach(const ReachQuery& query) const override { return {query.joined().span}; }

  Kernel prepare(const Setup& /*setup*/) const override {
    return [](Frame& frame) {
      for (size_t i = 1; i < frame.size(); ++i) {
        check_same_grid(frame.where(), frame.level(0).shape, frame.level(i).shape);
        rowwise::add_by_site(frame.context(), *frame.level(i).side.sites, frame.tensor(i),
                             *frame.level(0).side.sites, frame.result(), i > 1);
      }
    };
  }

  bool is_nonnegative(bool operands_are) const override { return operands_are; }
};

const Registration kUnionSites("union_sites", make_op<UnionSites>);
const Registration kSparseAdd("sparse_add", make_op<SparseAdd>);

}  // namespace
}  // namespace skerry::nn
