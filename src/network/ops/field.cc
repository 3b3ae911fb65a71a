// From points to the sites of their cells, as MinkowskiEngine's TensorField does it: `field_sites`
// and `find_cells`.
#include <algorithm>
#include <utility>

#include "network/graph/op.h"
#include "network/run/frame.h"
#include "ops/conv/choose_sites.h"
#include "ops/rowwise/move_rows.h"

namespace skerry::nn {
namespace {

/// Its first operand is float64 rows with the batch index and then the coordinates.
class OnCells : public Op {
 public:
  explicit OnCells(Attributes& attributes) : stride_(attributes.integers("stride", 1)) {}

 protected:
  const RowsType& checked_points(const Operands& operands) const {
    const RowsType& points = operands.rows(0);
    const auto* list = std::get_if<ListType>(&operands.type_of(points.on));
    if (points.dtype != DType::kFloat64 || list == nullptr || list->input != "coords" ||
        points.channels > 1 + kMaxListedAxes) {
      operands.fail("its input must be the float64 'coords' of points, with up to {} axes",
                    kMaxListedAxes);
    }
    operands.check_axes("stride", stride_, points.channels - 1);
    return points;
  }

  /// A point and its site are less than a stride apart.
  Reach within_a_cell(const ReachQuery& query) const {
    const auto slack = static_cast<double>(stride_[query.axis] - 1);
    return {{-slack, slack}, {}, {-slack, slack}, stride_[query.axis]};
  }

  Tensor cells(const Frame& frame) const {
    frame.allow_wait("it checks its points");
    return conv::cells_of(frame.where(), frame.context(), frame.tensor(0), stride_);
  }

 private:
  Dims stride_;
};

/// Gives the sites, each point's site, and each site's first point.
class FieldSites final : public OnCells {
 public:
  using OnCells::OnCells;

  Types result_types(const Operands& operands) const override {
    operands.check_count(1);
    const RowsType& points = checked_points(operands);
    const ValueId sites = operands.result(0);
    return {SitesType{Dims(points.channels - 1)}, RowsType::index(points.on, sites),
            RowsType::index(sites, points.on)};
  }

  Reach reach(const ReachQuery& query) const override { return within_a_cell(query); }

  Kernel prepare(const Setup& /*setup*/) const override {
    return [this](Frame& frame) {
      const Context& context = frame.context();
      const Tensor all = cells(frame);
      const auto [first, inverse] = unique_sites(context, all, /*ascending=*/true);
      const Tensor coords = rowwise::taken_rows(context, all, first.view<const int32_t>());
      Level level = Level::of({coords, Dims(all.shape()[1] - 1), {}}, frame.level(0));
      // The model has them in the order of their first points.
      if (level.rows > 0)
        level.order = std::make_shared<Buffer<int32_t>>(
            conv::rank_rows(context, first, nullptr, all.shape()[0]));
      frame.give(std::move(level));
      frame.give(inverse.reshape({inverse.size(), 1}), 1);
      frame.give(first.reshape({first.size(), 1}), 2);
    };
  }
};

/// Each point's site among those of the second operand.
class FindCells final : public OnCells {
 public:
  using OnCells::OnCells;

  Types result_types(const Operands& operands) const override {
    operands.check_count(2);
    const RowsType& points = checked_points(operands);
    operands.check_axes("its sites' coordinates", operands.sites(1).shape, points.channels - 1);
    return {RowsType::index(points.on, operands.id(1))};
  }

  Reach reach(const ReachQuery& query) const override {
    query.check_stride({}, query[1].pitch, 1);
    return within_a_cell(query);
  }

  Kernel prepare(const Setup& /*setup*/) const override {
    return [this](Frame& frame) {
      const Level& onto = frame.level(1);
      const Tensor rows = find_sites(frame.context(), onto.side.coords, cells(frame));
      if (const int64_t lost = conv::first_out_of_range(frame.context(), rows, onto.rows);
          lost >= 0)
        fail(frame.where(), "point {} has no site", lost);
      frame.give(rows.reshape({-1, 1}));
    };
  }
};

const Registration kFieldSites("field_sites", make_op<FieldSites>);
const Registration kFindCells("find_cells", make_op<FindCells>);

}  // namespace
}  // namespace skerry::nn
