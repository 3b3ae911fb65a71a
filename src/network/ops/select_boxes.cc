// Joins lists of boxes, and keeps those that pass, by item and then best first.
#include <cmath>
#include <utility>

#include "network/ops/box_list.h"
#include "network/run/setup.h"
#include "ops/primitives.h"
#include "skerry/runtime/for_range.h"

namespace skerry::nn {
namespace {

struct RankPassing {
  SKERRY_HOST_DEVICE void operator()(int64_t row, uint64_t* ranks, int32_t* rows) const {
    bool passes = all.is_valid(row) && min_scores.covers(all.labels[row]) &&
                  all.scores[row] >= min_scores[all.labels[row]];
    for (int axis = 0; axis < 3; ++axis)
      passes = passes && all.box(row)[axis] >= range[axis] && all.box(row)[axis] <= range[3 + axis];
    ranks[row] = passes ? all.rank(row) : kNone;
    rows[row] = static_cast<int32_t>(row);
  }

  BoxRows all;
  ByLabel min_scores;
  const double* range;
};

class SelectBoxes final : public Op {
 public:
  explicit SelectBoxes(Attributes& attributes)
      : min_scores_(read_by_label(attributes, "min_score", -INFINITY)) {
    if (attributes.has("range")) range_ = attributes.numbers("range");
    if (range_.size() != 6) fail(attributes.where, "'range' must have 6 numbers");
    if (attributes.has("limit")) limit_ = attributes.size("limit");
  }

  Types result_types(const Operands& operands) const override {
    return JoinedBoxes::result_types(operands);
  }

  Reach reach(const ReachQuery& query) const override { return picking_reach(query); }

  Kernel prepare(const Setup& setup) const override {
    return [this, min_scores = upload_table(setup, min_scores_),
            range = upload_table(setup, range_)](Frame& frame) {
      const JoinedBoxes joined(frame);
      Buffer<uint64_t> ranks(frame.context(), joined.size());
      Buffer<int32_t> rows(frame.context(), joined.size());
      for_range(frame.context().stream(), {joined.size(), "select boxes"},
                RankPassing{joined.rows(), ByLabel::of(min_scores), range.data<double>()},
                ranks.view(), rows.view());
      joined.give_best(std::move(ranks), std::move(rows), limit_);
    };
  }

 private:
  std::vector<double> min_scores_;
  std::vector<double> range_{-INFINITY, -INFINITY, -INFINITY, INFINITY, INFINITY, INFINITY};
  int64_t limit_ = INT32_MAX;
};

const Registration kSelectBoxes("select_boxes", make_op<SelectBoxes>);

}  // namespace
}  // namespace skerry::nn
