// The channels of all its operands, side by side.
#pragma once

#include "network/graph/op.h"

namespace skerry::nn {

/// It gives codes if all operands have codes of one kind. An operand that the memory's plan has put
/// in its place is not copied.
class Concat final : public Op {
 public:
  explicit Concat(Attributes& /*attributes*/) {}

  Types result_types(const Operands& operands) const override;
  Reach reach(const ReachQuery& query) const override { return query.row_wise(); }
  Kernel prepare(const Setup& setup) const override;
  bool reads_codes(size_t /*operand*/) const override { return true; }
  bool is_row_wise() const override { return true; }
  bool is_nonnegative(bool operands_are) const override { return operands_are; }
};

}  // namespace skerry::nn
