// For each site, the row of its batch item: `batch_index`, and `first_index` where one serves all.
#include "network/graph/op.h"
#include "network/run/frame.h"
#include "network/run/setup.h"
#include "ops/conv/choose_sites.h"
#include "skerry/dense/copy.h"
#include "tensor/operands.h"

namespace skerry::nn {
namespace {

/// A batch item has no place, so no span bounds what is pooled onto one, or read from it.
Reach across_an_item(const ReachQuery& query) {
  return {.span = {}, .obstacle = fmt::format("'{}' is a global step", query.step)};
}

/// The rows are those of `batch_sites`, or of a list with an entry for each batch index.
class BatchIndex final : public Op {
 public:
  explicit BatchIndex(Attributes& /*attributes*/) {}

  Types result_types(const Operands& operands) const override {
    operands.check_count(2);
    operands.sites(0);
    if (!std::holds_alternative<ListType>(operands.type_of(operands.id(1))) &&
        !operands.sites(1).is_batches)
      operands.fail("its input must come from a global step");
    return {RowsType::index(operands.id(0), operands.id(1))};
  }

  Reach reach(const ReachQuery& query) const override { return across_an_item(query); }

  Kernel prepare(const Setup& setup) const override {
    const auto* list = std::get_if<ListType>(&setup.operands.type_of(setup.operands.id(1)));
    if (list == nullptr) return among_sites;
    return [name = list->input](Frame& frame) { in_list(frame, name); };
  }

 private:
  static Tensor batches_of(const Frame& frame, size_t operand) {
    return packed(frame.context(), frame.level(operand).side.coords.slice(1, {0, 1}));
  }

  static void among_sites(Frame& frame) {
    const Context& context = frame.context();
    if (frame.capacity() == nullptr)
      return frame.give(
          find_sites(context, batches_of(frame, 1), batches_of(frame, 0)).reshape({-1, 1}));
    const conv::Lattice lattice =
        conv::Lattice::of(frame.where(), {1, {}, {frame.level(0).batch_size - 1}});
    frame.give(conv::find_padded(context, conv::padded_on(context, lattice, batches_of(frame, 1)),
                                 conv::padded_on(context, lattice, batches_of(frame, 0)))
                   .reshape({-1, 1}));
  }

  static void in_list(Frame& frame, const std::string& name) {
    const Tensor batches = batches_of(frame, 0);
    const int64_t length = frame.level(1).rows;
    // A queued run checks its sites against the batch size.
    if (frame.capacity() != nullptr
            ? frame.level(0).batch_size > length
            : conv::first_out_of_range(frame.context(), batches, length) >= 0) {
      fail<IndexError>(frame.where(), "'{}' must have a row for each batch index, got {}", name,
                       length);
    }
    frame.give(astype(frame.context(), batches, DType::kInt32));
  }
};

/// Every row of the first operand names the only one of the second, which is a list.
class FirstIndex final : public Op {
 public:
  explicit FirstIndex(Attributes& /*attributes*/) {}

  Types result_types(const Operands& operands) const override {
    operands.check_count(2);
    if (!std::holds_alternative<ListType>(operands.type_of(operands.id(0)))) operands.sites(0);
    operands.list(1);
    return {RowsType::index(operands.id(0), operands.id(1))};
  }

  Reach reach(const ReachQuery& query) const override { return across_an_item(query); }

  Kernel prepare(const Setup& setup) const override {
    return [name = setup.operands.list(1).input](Frame& frame) {
      if (frame.level(1).rows != 1)
        fail(frame.where(), "'{}' must have one row, which serves all sites, got {}", name,
             frame.level(1).rows);
      frame.give(Tensor::zeros(frame.context(), {frame.level(0).rows, 1}, DType::kInt32));
    };
  }
};

const Registration kBatchIndex("batch_index", make_op<BatchIndex>);
const Registration kFirstIndex("first_index", make_op<FirstIndex>);

}  // namespace
}  // namespace skerry::nn
