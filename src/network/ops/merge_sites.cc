// `merge_sites`: the distinct sites among repeated ones, or among several sets that are scaled and
// projected onto one grid. Each operand gets an index, for `pool_rows` and `take`.
#include "ops/conv/merge_sites.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "network/graph/op.h"
#include "network/run/frame.h"

namespace skerry::nn {
namespace {

class MergeSites final : public Op {
 public:
  explicit MergeSites(Attributes& attributes) {
    if (attributes.has("axes")) axes_ = attributes.integers("axes", 0);
    if (attributes.has("scales")) scales_ = attributes.integers("scales", 1);
    if (attributes.has("origin")) origin_ = attributes.integers("origin", -kMaxRows);
    if (attributes.has("stride")) stride_ = attributes.integers("stride", 1);
    if (attributes.has("cell")) cell_ = attributes.integers("cell", 1);
    from_lowest_ = attributes.has("from_lowest") && attributes.flag("from_lowest");
    if (cell_ ? scales_ || attributes.has("shape") : from_lowest_)
      fail(attributes.where, "'from_lowest' needs a 'cell', which takes no 'scales' or 'shape'");
    if (attributes.has("shape"))
      shape_ = conv::Grid::checked(attributes.where, attributes.sizes("shape")).shape();
  }

  Types result_types(const Operands& operands) const override {
    const SitesType& first = operands.sites(0);
    if (scales_ && scales_->size() != operands.size())
      operands.fail("'scales' must have an entry for each of its {} inputs", operands.size());
    std::vector<Dims> grids;
    for (size_t i = 0; i < operands.size(); ++i) {
      const SitesType& own = operands.sites(i);
      if (!own.has_edge() && !shape_) operands.fail("sites without an edge need a 'shape'");
      if (own.has_edge() && (origin_ || stride_))
        operands.fail("'origin' and 'stride' are for sites without an edge");
      grids.push_back(own.shape);
    }
    const Dims shape = merged_shape(operands.where(), grids);
    if (origin_) operands.check_axes("origin", *origin_, shape.size());
    if (stride_) operands.check_axes("stride", *stride_, shape.size());
    Types types{SitesType{shape, first.past_edge && stays_put(operands.size())}};
    for (size_t i = 0; i < operands.size(); ++i)
      types.emplace_back(RowsType::index(operands.id(i), operands.result(0)));
    return types;
  }

  Reach reach(const ReachQuery& query) const override {
    if (stays_put(query.operands.size())) return query.joined();
    return {.span = {}, .obstacle = fmt::format("'{}' moves sites to another grid", query.step)};
  }

  Kernel prepare(const Setup& /*setup*/) const override {
    return [this](Frame& frame) { run(frame); };
  }

 private:
  bool stays_put(size_t operands) const {
    return operands == 1 && !axes_ && !scales_ && !shape_ && !cell_;
  }
  int64_t scale_of(size_t operand) const { return scales_ ? (*scales_)[operand] : 1; }

  Dims axes_of(const Dims& shape) const {
    Dims all(shape.size());
    std::iota(all.begin(), all.end(), 0);
    return axes_.value_or(all);
  }

  Dims merged_shape(std::string_view where, const std::vector<Dims>& grids) const {
    const Dims axes = axes_of(grids[0]);
    if (axes.empty() || std::ranges::max(axes) >= std::ssize(grids[0]))
      fail(where, "'axes' must be among the {} of its input, got {}", grids[0].size(), axes);
    for (const Dims& other : grids) {
      if (other.size() != grids[0].size())
        fail(where, "its inputs have {} and {} axes", grids[0].size(), other.size());
    }
    if (cell_ && cell_->size() != axes.size()) fail(where, "'cell' must have {} axes", axes.size());
    Dims shape;
    for (const int64_t axis : axes) {
      const int64_t cells = (grids[0][axis] - 1) / (cell_ ? (*cell_)[shape.size()] : 1) + 1;
      shape.push_back(
          static_cast<int64_t>(std::min<__int128_t>(__int128_t{cells} * scale_of(0), INT64_MAX)));
    }
    shape = conv::Grid::checked(where, shape_.value_or(shape)).shape();
    if (shape.size() != axes.size()) fail(where, "'shape' must have {} axes", axes.size());
    return shape;
  }

  /// Sites without an edge have not been counted, unless the caller gave a batch size.
  static int64_t batch_size_of(const Frame& frame, const Level& level) {
    if (level.shape[0] > 0 || frame.capacity() != nullptr) return level.batch_size;
    if (const auto given = frame.input().batch_size) return *given;
    if (level.rows == 0) return 0;
    const __int128_t highest = conv::Box::around(frame.context(), level.side.coords).high[0];
    return static_cast<int64_t>(std::clamp<__int128_t>(highest + 1, 0, INT64_MAX));
  }

  Dims origin_for(const Frame& frame, const Dims& axes) const {
    Dims origin = origin_.value_or(Dims(axes.size(), 0));
    if (!from_lowest_) return origin;
    frame.allow_wait("its cells start at the lowest coordinates");
    const conv::Box box = conv::Box::around(frame.context(), frame.level(0).side.coords);
    for (size_t i = 0; i < axes.size(); ++i) origin[i] = static_cast<int64_t>(box.low[1 + axes[i]]);
    return origin;
  }

  void run(Frame& frame) const {
    const std::string_view where = frame.where();
    const Level& lead = frame.level(0);
    const Dims axes = axes_of(lead.shape);
    std::vector<Dims> grids;
    std::vector<conv::MovedSites> parts;
    const Dims origin = origin_for(frame, axes);
    const Dims stride = cell_.value_or(stride_.value_or(Dims(axes.size(), 1)));
    int64_t batch_size = 0;
    for (size_t i = 0; i < frame.size(); ++i) {
      const Level& part = frame.level(i);
      grids.push_back(part.shape);
      parts.push_back({part.side.coords, axes, origin, stride, scale_of(i)});
      batch_size = std::max(batch_size, batch_size_of(frame, part));
    }
    const bool is_in_order = stays_put(frame.size());
    const Dims shape = merged_shape(where, grids);
    const conv::Grid grid = conv::Grid::checked(where, is_in_order ? lead.side.shape : shape);
    const DType dtype = lead.side.coords.dtype();
    const conv::Box box =
        frame.capacity() != nullptr ? padded_box(frame, grid.shape(), batch_size, dtype) : lead.box;
    auto [sites, index] = conv::merge_sites(where, frame.context(), parts, grid, batch_size,
                                            is_in_order, frame.room());
    conv::Side side{conv::coords_of(where, frame.context(), sites, grid, dtype), grid.shape(),
                    std::make_shared<conv::Sites>(std::move(sites))};
    const int64_t rows = side.sites->size();
    frame.give(Level{rows, shape, batch_size, std::move(side), box});
    int64_t first = 0;
    for (size_t i = 0; i < frame.size(); first += frame.level(i++).rows)
      frame.give(index.slice(0, {first, first + frame.level(i).rows}), 1 + i);
  }

  std::optional<Dims> axes_;
  std::optional<Dims> scales_;
  std::optional<Dims> origin_;
  std::optional<Dims> stride_;
  std::optional<Dims> shape_;
  std::optional<Dims> cell_;
  bool from_lowest_ = false;
};

const Registration kMergeSites("merge_sites", make_op<MergeSites>);

}  // namespace
}  // namespace skerry::nn
