// Rows that an index names: `take`, its opposite `pool_rows`, `check_index`, and `lookup` in a
// table of weights.
#include <array>

#include "network/graph/op.h"
#include "network/run/frame.h"
#include "network/run/setup.h"
#include "ops/conv/choose_sites.h"
#include "ops/conv/pool_runs.h"
#include "ops/rowwise/move_rows.h"
#include "skerry/dense/copy.h"
#include "tensor/operands.h"

namespace skerry::nn {
namespace {

class Take final : public Op {
 public:
  explicit Take(Attributes& /*attributes*/) {}

  Types result_types(const Operands& operands) const override {
    operands.check_count(2);
    const RowsType& x = operands.rows(0);
    operands.check_on(0, operands.target(1));
    return {RowsType{operands.rows(1).on, x.channels, x.is_real() ? std::nullopt : x.dtype}};
  }

  Reach reach(const ReachQuery& query) const override { return query.through(0, 1); }

  Kernel prepare(const Setup& /*setup*/) const override {
    return [](Frame& frame) {
      rowwise::gather_rows(frame.context(), frame.tensor(0), frame.tensor(1).data<int32_t>(),
                           frame.result());
    };
  }

  bool is_nonnegative(bool operands_are) const override { return operands_are; }
};

class PoolRows final : public Op {
 public:
  explicit PoolRows(Attributes& attributes) {
    constexpr auto kPoolings = std::to_array<std::string_view>({"sum", "mean", "max"});
    pooling_ = static_cast<Pooling>(attributes.choice("pooling", kPoolings));
  }

  Types result_types(const Operands& operands) const override {
    operands.check_count(2);
    const ValueId onto = operands.target(1);
    operands.check_on(0, operands.rows(1).on);
    return {RowsType{onto, operands.features(0).channels}};
  }

  Reach reach(const ReachQuery& query) const override {
    return {query.row_wise().span + -query[1].partners};
  }

  Kernel prepare(const Setup& setup) const override {
    const auto* onto = std::get_if<SitesType>(&setup.operands.type_of(setup.operands.target(1)));
    return [this, ascends = onto != nullptr && onto->has_every_item](Frame& frame) {
      const Tensor groups = frame.tensor(1).reshape({frame.level(1).rows});
      if (frame.capacity() == nullptr)
        return conv::pool_into(frame.context(), frame.tensor(0), groups, pooling_, frame.result());
      conv::queue_pool(frame.context(), frame.tensor(0), groups, frame.level(0).side.sites.get(),
                       ascends, pooling_, frame.result());
    };
  }

  bool is_nonnegative(bool operands_are) const override { return operands_are; }

 private:
  Pooling pooling_;
};

/// Returns what they are on.
ValueId check_ids(const Operands& operands) {
  const RowsType& ids = operands.rows(0);
  if (ids.dtype != DType::kInt64 || ids.channels != 1)
    operands.fail("its input must be one int64 for each row");
  return ids.on;
}

/// The first operand as int32.
Tensor checked_ids(const Frame& frame, int64_t entries) {
  frame.allow_wait("it checks its ids");
  const Tensor& ids = frame.tensor(0);
  if (const int64_t row = conv::first_out_of_range(frame.context(), ids, entries); row >= 0) {
    fail<IndexError>(frame.where(), "it is given the id {}, and has {} entries",
                     item(ids.select(0, row)).integer(), entries);
  }
  return astype(frame.context(), ids, DType::kInt32);
}

/// Makes an index into a list of the caller's integers.
class CheckIndex final : public Op {
 public:
  explicit CheckIndex(Attributes& /*attributes*/) {}

  Types result_types(const Operands& operands) const override {
    operands.check_count(2);
    operands.list(1);
    return {RowsType::index(check_ids(operands), operands.id(1))};
  }

  Reach reach(const ReachQuery& query) const override {
    return {.span = {}, .obstacle = fmt::format("'{}' may name any row", query.step)};
  }

  Kernel prepare(const Setup& /*setup*/) const override {
    return [](Frame& frame) { frame.give(checked_ids(frame, frame.level(1).rows)); };
  }
};

class Lookup final : public Op {
 public:
  explicit Lookup(Attributes& attributes) : weight_(attributes.tensor("weight")) {}

  Types result_types(const Operands& operands) const override {
    operands.check_count(1);
    if (weight_.shape.size() != 2 || weight_.shape[0] > kMaxRows)
      operands.fail("'{}' must have shape [entries, channels], got {}", weight_.name,
                    weight_.shape);
    return {RowsType{check_ids(operands), weight_.shape[1]}};
  }

  Reach reach(const ReachQuery& query) const override { return query.row_wise(); }

  Kernel prepare(const Setup& setup) const override {
    return [table = setup.tensors.table(weight_.name, setup.feature_dtype)](Frame& frame) {
      const Tensor ids = checked_ids(frame, table.shape()[0]);
      rowwise::gather_rows(frame.context(), table, ids.data<int32_t>(), frame.result());
    };
  }

 private:
  TensorInfo weight_;
};

const Registration kCheckIndex("check_index", make_op<CheckIndex>);
const Registration kTake("take", make_op<Take>);
const Registration kPoolRows("pool_rows", make_op<PoolRows>);
const Registration kLookup("lookup", make_op<Lookup>);

}  // namespace
}  // namespace skerry::nn
