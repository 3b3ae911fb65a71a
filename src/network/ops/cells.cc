// Maps, and features onto and off them: `map_cells`, `to_map`, `union_cells` and `rows_at`.
#include "network/ops/cells.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "network/run/setup.h"
#include "ops/maps/move_cells.h"
#include "ops/rowwise/move_rows.h"

namespace skerry::nn {
namespace {

/// The two axes of some sites that become a map's.
class MapAxes {
 public:
  explicit MapAxes(Attributes& attributes) : axes_(attributes.sizes("axes")) {}

  maps::Projection checked(const Operands& operands, const SitesType& sites) const {
    if (!sites.has_edge()) operands.fail("a map needs an input with a 'shape'");
    if (sites.past_edge) operands.fail("a map has no cells for sites past the edge");
    if (axes_.size() != 2 || axes_[0] == axes_[1] ||
        std::ranges::max(axes_) >= std::ssize(sites.shape)) {
      operands.fail("'axes' must be two of its sites' {} axes, got {}", sites.axes(), axes_);
    }
    maps::check_map(operands.where(), shape_over(sites.shape), 1);
    return over(operands.where(), sites.shape);
  }

  maps::Projection over(std::string_view op, const Dims& shape) const {
    return {conv::Grid::checked(op, shape), static_cast<int>(axes_[0]), static_cast<int>(axes_[1])};
  }

  Dims shape_over(const Dims& shape) const { return {shape[axes_[0]], shape[axes_[1]]}; }

  bool operator==(const MapAxes&) const = default;

 private:
  Dims axes_;
};

class MapCells final : public OnMaps {
 public:
  explicit MapCells(Attributes& attributes) : axes(attributes) {}

  Types result_types(const Operands& operands) const override {
    operands.check_count(1);
    axes.checked(operands, operands.sites(0));
    return {MapType{axes.shape_over(operands.sites(0).shape)}};
  }

  Kernel prepare(const Setup& /*setup*/) const override {
    return [this](Frame& frame) {
      const Level& from = frame.level(0);
      const int64_t batch_size = std::max(from.batch_size, from.side.sites->batches);
      maps::check_map(frame.where(), axes.shape_over(from.shape), batch_size);
      frame.give(level_of(maps::cells_of(frame.context(), *from.side.sites,
                                         axes.over(frame.where(), from.shape), batch_size)));
    };
  }

  const MapAxes axes;
};

class ToMap final : public OnMaps {
 public:
  explicit ToMap(Attributes& attributes) : axes_(attributes) {}

  Types result_types(const Operands& operands) const override {
    operands.check_count(2);
    const RowsType& x = operands.features(0);
    const int64_t depth = axes_.checked(operands, operands.sites_of(0)).depth();
    const Node& maker = operands.maker_of(1);
    const auto* cells = maker.as<MapCells>();
    if (cells == nullptr || cells->axes != axes_ || maker.inputs[0] != x.on)
      operands.fail("its map must be the map_cells of its features' sites, with the same 'axes'");
    return {RowsType{operands.id(1), x.channels * std::min(depth, kMaxNetworkChannels + 1)}};
  }

  Kernel prepare(const Setup& setup) const override {
    const int64_t depth = axes_.checked(setup.operands, setup.operands.sites_of(0)).depth();
    return [this, depth](Frame& frame) {
      const Level& from = frame.level(0);
      const maps::Projection projection = axes_.over(frame.where(), from.shape);
      if (projection.depth() != depth) {
        fail(frame.where(), "it folds {} layers into its channels, and a grid of {} has {}", depth,
             from.shape, projection.depth());
      }
      maps::write_to_map(frame.context(), frame.tensor(0), *from.side.sites, projection,
                         *frame.level(1).cells, frame.result());
    };
  }

  bool is_nonnegative(bool operands_are) const override { return operands_are; }

 private:
  MapAxes axes_;
};

void check_same_grid(std::string_view op, const Dims& one, const Dims& other) {
  if (one != other) fail(op, "its inputs are on grids of {} and {}", one, other);
}

class UnionCells final : public OnMaps {
 public:
  explicit UnionCells(Attributes& /*attributes*/) {}

  Types result_types(const Operands& operands) const override {
    for (size_t i = 0; i < operands.size(); ++i)
      check_same_grid(operands.where(), operands.map(0).shape, operands.map(i).shape);
    return {operands.map(0)};
  }

  Kernel prepare(const Setup& /*setup*/) const override {
    return [](Frame& frame) {
      std::vector<const maps::Cells*> all;
      for (size_t i = 0; i < frame.size(); ++i) {
        check_same_grid(frame.where(), frame.level(0).shape, frame.level(i).shape);
        all.push_back(frame.level(i).cells.get());
      }
      frame.give(level_of(maps::union_of(frame.context(), all)));
    };
  }
};

const Registration kMapCells("map_cells", make_op<MapCells>);
const Registration kToMap("to_map", make_op<ToMap>);
const Registration kUnionCells("union_cells", make_op<UnionCells>);
const Registration kRowsAt("rows_at", make_op<RowsAt>);

}  // namespace

Level level_of(maps::Cells cells) {
  Level level{
      cells.sites->size(), {cells.lines[0].size(), cells.lines[1].size()}, cells.batch_size};
  level.side.sites = cells.sites;
  level.cells = std::make_shared<maps::Cells>(std::move(cells));
  return level;
}

Dims grid_of_targets(const Operands& operands, size_t operand) {
  if (std::holds_alternative<MapType>(operands.type_of(operands.id(operand))))
    return operands.map(operand).shape;
  if (operands.sites(operand).past_edge) operands.fail("its sites must not lie past the edge");
  return operands.sites(operand).shape;
}

bool is_union_with(const Node& node, ValueId map) {
  return node.as<UnionCells>() != nullptr && std::ranges::count(node.inputs, map) > 0;
}

Types RowsAt::result_types(const Operands& operands) const {
  operands.check_count(2);
  const RowsType& x = operands.features(0);
  check_same_grid(operands.where(), operands.grid_under(0), grid_of_targets(operands, 1));
  const auto is_map = [&](ValueId value) {
    return std::holds_alternative<MapType>(operands.type_of(value));
  };
  if (is_map(operands.id(1)) && !is_map(x.on)) operands.fail("only to_map takes sites to a map");
  if (!is_map(x.on) && operands.sites_of(0).past_edge)
    operands.fail("its sites must not lie past the edge");
  return {RowsType{operands.id(1), x.channels}};
}

Reach RowsAt::reach(const ReachQuery& query) const { return query.joined(); }

Kernel RowsAt::prepare(const Setup& /*setup*/) const {
  return [](Frame& frame) {
    const Context& context = frame.context();
    const Level& from = frame.level(0);
    const Level& onto = frame.level(1);
    check_same_grid(frame.where(), from.shape, onto.shape);
    const Buffer<int32_t> rows =
        from.cells != nullptr
            ? maps::rows_at(context, *from.cells, *onto.side.sites, onto.cells != nullptr)
            : maps::rows_at(context, *from.side.sites, *onto.side.sites);
    rowwise::gather_rows(context, frame.tensor(0), rows.data(), frame.result());
  };
}

}  // namespace skerry::nn
