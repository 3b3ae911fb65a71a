// Comparisons, the logic of their results, and `cast`, which makes features of any rows.
#include <algorithm>
#include <array>
#include <cmath>

#include "network/graph/op.h"
#include "network/run/frame.h"
#include "skerry/dense/copy.h"
#include "skerry/dense/elementwise.h"

namespace skerry::nn {
namespace {

// For bools, the product is "and" and the sum is "or".
constexpr auto kTestNames = std::to_array<std::string_view>(
    {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "and", "or"});
constexpr std::array kTests{&equal,   &not_equal,     &less,     &less_equal,
                            &greater, &greater_equal, &multiply, &add};

/// An index numbers rows in an order of the network's own.
const RowsType& shown_rows(const Operands& operands, size_t operand) {
  const RowsType& rows = operands.rows(operand);
  if (rows.target) operands.fail("its input must not be an index");
  return rows;
}

/// Of two operands, or of one and a `threshold`.
class Test final : public Op {
 public:
  explicit Test(Attributes& attributes)
      : number_(std::ranges::find(kTestNames, attributes.op) - kTestNames.begin()),
        is_logic_(attributes.op == "and" || attributes.op == "or") {
    if (!is_logic_ && attributes.has("threshold")) threshold_ = attributes.number("threshold");
  }

  Types result_types(const Operands& operands) const override {
    operands.check_count(threshold_ ? 1 : 2);
    const RowsType& x = shown_rows(operands, 0);
    const RowsType& y = shown_rows(operands, operands.size() - 1);
    operands.check_on(operands.size() - 1, x.on);
    if (x.channels != y.channels && x.channels != 1 && y.channels != 1)
      operands.fail("its inputs have {} and {} channels", x.channels, y.channels);
    if (is_logic_ && (x.dtype != DType::kBool || y.dtype != DType::kBool))
      operands.fail("its inputs must be bools");
    return {RowsType{x.on, std::max(x.channels, y.channels), DType::kBool}};
  }

  Reach reach(const ReachQuery& query) const override { return query.row_wise(); }

  Kernel prepare(const Setup& /*setup*/) const override {
    return [this](Frame& frame) {
      kTests[number_](frame.context(), frame.tensor(0), other(frame), frame.result());
    };
  }

 private:
  Operand other(const Frame& frame) const {
    if (!threshold_) return frame.tensor(1);
    // Integers would be compared with a real number in float32.
    const bool is_whole = std::abs(*threshold_) < 0x1p63 && *threshold_ == std::trunc(*threshold_);
    if (is_whole && frame.tensor(0).dtype() == DType::kInt64)
      return static_cast<int64_t>(*threshold_);
    return *threshold_;
  }

  size_t number_;
  bool is_logic_;
  std::optional<double> threshold_;
};

class Cast final : public Op {
 public:
  explicit Cast(Attributes& /*attributes*/) {}

  Types result_types(const Operands& operands) const override {
    operands.check_count(1);
    const RowsType& x = shown_rows(operands, 0);
    return {RowsType{x.on, x.channels}};
  }

  Reach reach(const ReachQuery& query) const override { return query.row_wise(); }

  Kernel prepare(const Setup& /*setup*/) const override {
    return [](Frame& frame) { copy_to(frame.context(), frame.tensor(0), frame.result()); };
  }
};

const Registration kTestOps(kTestNames, make_op<Test>);
const Registration kCast("cast", make_op<Cast>);

}  // namespace
}  // namespace skerry::nn
