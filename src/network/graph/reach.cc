#include "network/graph/reach.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "network/graph/graph.h"
#include "skerry/conv/rulebook.h"

namespace skerry::nn {

Span Span::of(std::span<const Dims> offsets, int axis, double unit) {
  Span all;
  for (const Dims& offset : offsets) {
    const double step = static_cast<double>(offset[axis]) * unit;
    all = all | Span{step, step};
  }
  return all;
}

Span Span::operator|(const Span& other) const {
  return {std::min(low, other.low), std::max(high, other.high)};
}

Reach ReachQuery::row_wise() const {
  Span all;
  for (const Reach& operand : operands) all = all | operand.span;
  return {all};
}

Reach ReachQuery::through(size_t rows, size_t link) const {
  Span all = operands[rows].span + operands[link].partners;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (i != rows) all = all | operands[i].span;
  }
  return {all};
}

Reach ReachQuery::joined() const {
  if (std::ranges::count(operands, operands[0].pitch, &Reach::pitch) < std::ssize(operands))
    fail(op, "the network adds grids of different strides, so it depends on where a scan lies");
  return {row_wise().span, operands[0].pitch};
}

Pitch ReachQuery::scaled(const Pitch& pitch, int64_t cells, int64_t per) const {
  const int64_t common = std::gcd(pitch.cells * cells, pitch.per * per);
  const Pitch result{pitch.cells * cells / common, pitch.per * per / common};
  if (std::max(result.cells, result.per) > kMaxRows)
    fail(op, "the network's strides multiply to more than {}", kMaxRows);
  return result;
}

void ReachQuery::check_stride(const Pitch& fine, const Pitch& coarse, int64_t stride) const {
  if (scaled(fine, stride, 1) != coarse)
    fail(op, "a window's stride is not that between its sites, so it depends on where a scan lies");
}

Locality find_locality(std::string_view op, const Graph& graph, int axes) {
  Locality found{Dims(axes), Dims(axes, 1), {}};
  for (const Value& value : graph.values) {
    const Dims grid = grid_of(value.type);
    if (std::holds_alternative<MapType>(value.type) ||
        (!grid.empty() && std::ssize(grid) != axes)) {
      found.obstacle = fmt::format("'{}' is on a grid of its own", value.name);
      return found;
    }
  }
  for (int axis = 0; axis < axes; ++axis) {
    std::vector<Reach> of_values(graph.values.size());
    for (const Node& node : graph.nodes) {
      ReachQuery query{op, node.name, axis, {}};
      for (const ValueId input : node.inputs) query.operands.push_back(of_values[input]);
      const Reach reach = node.op->reach(query);
      if (found.obstacle.empty()) found.obstacle = reach.obstacle;
      for (const ValueId result : node.results) {
        Reach& own = of_values[result] = reach;
        if (const auto* rows = graph.type_if<RowsType>(result)) {
          own.span = own.span | of_values[rows->on].span;
          own.pitch = of_values[rows->on].pitch;
        }
      }
      const int64_t period = reach.pitch.cells * reach.period;
      if (period <= kMaxRows) found.stride[axis] = std::lcm(found.stride[axis], period);
      if (std::max(period, found.stride[axis]) > kMaxRows)
        fail(op, "the total stride is over {}", kMaxRows);
    }
    Span all;
    for (const GraphOutput& output : graph.outputs) all = all | of_values[output.value].span;
    const double farthest = std::ceil(std::max(-all.low, all.high));
    if (farthest > kMaxRows) fail(op, "the network sees further than {} cells", kMaxRows);
    found.reach[axis] = static_cast<int64_t>(farthest);
  }
  return found;
}

}  // namespace skerry::nn
