// What the steps on maps share.
#pragma once

#include <memory>

#include "network/graph/graph.h"
#include "network/run/frame.h"
#include "ops/maps/window.h"

namespace skerry::nn {

class OnMaps : public Op {
 public:
  Reach reach(const ReachQuery& query) const final {
    return {.span = {}, .obstacle = fmt::format("'{}' is on a map", query.step)};
  }
};

Level level_of(maps::Cells cells);

/// The shape of an operand that is a map, or sites that all lie on their grid.
Dims grid_of_targets(const Operands& operands, size_t operand);

/// Whether the node makes a union of maps, of which that is one.
bool is_union_with(const Node& node, ValueId map);

/// Features at other sites, or at the cells of another map, on the same grid.
class RowsAt final : public Op {
 public:
  RowsAt() = default;
  explicit RowsAt(Attributes& /*attributes*/) {}

  Types result_types(const Operands& operands) const override;
  Reach reach(const ReachQuery& query) const override;
  Kernel prepare(const Setup& setup) const override;
  bool is_nonnegative(bool operands_are) const override { return operands_are; }
};

/// A window over a map, for any size of it. By default each cell reads itself.
class MapWindow {
 public:
  MapWindow() = default;
  explicit MapWindow(Attributes& attributes);

  /// Throws unless its output is within a map's limits.
  maps::Window over(std::string_view op, const Dims& shape) const;

  /// The leading sizes of a weight, which the default window lacks.
  const Dims& kernel() const { return kernel_; }
  std::string describe() const;

 private:
  maps::Sampling sampling_ = maps::Sampling::kZeros;
  Dims kernel_;
  Dims stride_{1, 1};
  Dims dilation_{1, 1};
  Dims before_{0, 0};
  Dims after_{0, 0};
  std::vector<double> scale_;
  Dims size_;
};

/// The pairs of a window from a map onto a map or sites.
class CellPairsOp final : public OnMaps {
 public:
  CellPairsOp() = default;
  explicit CellPairsOp(Attributes& attributes) : window(attributes) {}

  Types result_types(const Operands& operands) const override;
  Kernel prepare(const Setup& setup) const override;

  const MapWindow window;
};

}  // namespace skerry::nn
