// One source for both platforms, which differ only in how a level's nodes are halved.
#include "ops/points/tree.h"

#include <algorithm>
#include <bit>

#include "base/check.h"
#include "base/math.h"
#include "base/visit_dtype.h"
#include "ops/primitives.h"
#include "skerry/dense/copy.h"
#include "skerry/points.h"
#include "skerry/runtime/for_range.h"
#include "skerry/runtime/parallel.h"
#include "tensor/operands.h"

namespace skerry::points {
namespace {

constexpr std::string_view kTree = "k-d tree";

/// The points by which a node's widest axis is judged.
constexpr int32_t kAxisSamples = 32;

/// The roots, and then level after level. `starts` gets each level's first node, and the end.
std::vector<TreeNode> lay_out(const Dims& offsets, Dims& starts) {
  std::vector<TreeNode> nodes;
  nodes.reserve(2 * (offsets.back() / kRunSize + offsets.size()));
  for (size_t item = 0; item + 1 < offsets.size(); ++item)
    nodes.push_back(
        {static_cast<int32_t>(offsets[item]), static_cast<int32_t>(offsets[item + 1]), -1, 0});
  for (starts = {0}; starts.back() < std::ssize(nodes);) {
    const int64_t first = starts.back();
    starts.push_back(std::ssize(nodes));
    for (int64_t i = first; i < starts.back(); ++i) {
      const TreeNode node = nodes[i];
      const int64_t size = node.end - node.begin;
      if (size <= kRunSize) continue;
      const auto middle = static_cast<int32_t>(
          node.begin + round_up(size / 2, size > kLeafSize ? kLeafSize : kRunSize));
      nodes[i].child = static_cast<int32_t>(nodes.size());
      nodes.push_back({node.begin, middle, -1, 0});
      nodes.push_back({middle, node.end, -1, 0});
    }
  }
  return nodes;
}

struct Cut {
  int64_t axis;
  double origin;  // Near the node, so that float32 tells its points apart far from zero too.
};

struct UnsortedPoints {
  SKERRY_HOST_DEVICE Cut cut_for(const TreeNode& node, const int32_t* rows) const {
    const int64_t step = (node.end - node.begin + int64_t{kAxisSamples} - 1) / kAxisSamples;
    Cut cut{0, 0};
    double widest = -1;
    for (int64_t axis = 0; axis < axes; ++axis) {
      double low = INFINITY;
      double high = -INFINITY;
      for (int64_t position = node.begin; position < node.end; position += step) {
        const double value = values[rows[position] * axes + axis];
        low = value < low && value > -INFINITY ? value : low;
        high = value > high && value < INFINITY ? value : high;
      }
      if (high - low <= widest) continue;
      widest = high - low;
      cut = {axis, std::abs(low) < std::abs(high) ? low : high};
    }
    return cut;
  }

  /// It ascends with the coordinate.
  SKERRY_HOST_DEVICE uint64_t rank(const Cut& cut, int64_t row) const {
    const auto bits = detail::reuse_bits<uint32_t>(
        static_cast<float>(values[row * axes + cut.axis] - cut.origin));
    return bits ^ (bits >> 31 != 0 ? UINT32_MAX : 1U << 31);
  }

  const double* values;
  int64_t axes;
};

struct NumberPoint {
  SKERRY_HOST_DEVICE void operator()(int64_t i, int32_t* rows) const {
    rows[i] = static_cast<int32_t>(i);
  }
};

struct ChooseCut {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const TreeNode* nodes, const int32_t* rows,
                                     Cut* cuts) const {
    cuts[i] = points.cut_for(nodes[i], rows);
  }

  UnsortedPoints points;
};

/// A point whose node is of an earlier level stays where it is.
struct KeyByCut {
  SKERRY_HOST_DEVICE void operator()(int64_t position, const TreeNode* nodes, const Cut* cuts,
                                     const int32_t* rows, uint64_t* keys) const {
    const int32_t own = TreeView{nodes, nullptr, nullptr, nullptr, 0, count}.item_at(position);
    keys[position] = static_cast<uint64_t>(position) << 32;
    if (position >= nodes[own].begin && position < nodes[own].end)
      keys[position] = uint64_t(nodes[own].begin) << 32 | points.rank(cuts[own], rows[position]);
  }

  UnsortedPoints points;
  int32_t count;
};

/// For a GPU: one sort halves all of a level's nodes.
void halve_by_sorting(const Context& context, const UnsortedPoints& points,
                      BufferView<const TreeNode> level, Buffer<int32_t>& rows) {
  Buffer<Cut> cuts(context, level.size());
  for_range(context.stream(), {level.size(), kTree}, ChooseCut{points}, level, rows.const_view(),
            cuts.view());
  Buffer<uint64_t> keys(context, rows.size());
  for_range(context.stream(), {rows.size(), kTree},
            KeyByCut{points, static_cast<int32_t>(level.size())}, level, cuts.const_view(),
            rows.const_view(), keys.view());
  sort_by_key(context, keys, rows,
              32 + static_cast<int>(std::bit_width(static_cast<uint64_t>(rows.size()))));
}

/// `std::nth_element` for distinct keys, without branches on them. `spare` is as long as they are.
void select_nth(uint64_t* keys, uint64_t* spare, int64_t count, int64_t nth) {
  for (int rounds = 0; count > 4 && rounds < 2 * kMostLevels; ++rounds) {
    const uint64_t a = keys[count / 4];
    const uint64_t b = keys[count / 2];
    const uint64_t pivot = std::clamp(keys[count - 1 - count / 4], std::min(a, b), std::max(a, b));
    int64_t below = 0;
    for (int64_t i = 0; i < count; ++i) {
      const uint64_t key = keys[i];
      keys[below] = spare[i - below] = key;
      below += key < pivot ? 1 : 0;
    }
    std::copy_n(spare, count - below, keys + below);
    if (below == nth) return;
    const int64_t skipped = below < nth ? below : 0;
    count = below < nth ? count - below : below;
    keys += skipped;
    nth -= skipped;
  }
  std::nth_element(keys, keys + nth, keys + count);
}

/// Equal coordinates go by row, so that a search can pass over all but the first of many twins.
struct HalveBySelecting {
  void halve(const TreeNode& node, bool goes_on) const {
    if (node.child < 0) return;
    const Cut cut = points.cut_for(node, rows);
    const int64_t count = node.end - node.begin;
    int32_t* const own = rows + node.begin;
    uint64_t* const keys = scratch + int64_t{2} * node.begin;
    for (int64_t i = 0; i < count; ++i) keys[i] = points.rank(cut, own[i]) << 32 | own[i];
    select_nth(keys, keys + count, count, nodes[node.child].end - node.begin);
    for (int64_t i = 0; i < count; ++i) own[i] = static_cast<int32_t>(keys[i] & UINT32_MAX);
    for (int side = 0; side < 2 && goes_on; ++side) halve(nodes[node.child + side], true);
  }

  /// Once there is a node for every thread, each goes down to its leaves while it is in the cache.
  void halve_all(const Dims& starts) const {
    for (size_t level = 0; level + 2 < starts.size(); ++level) {
      const int64_t count = starts[level + 1] - starts[level];
      const bool goes_on = count >= int64_t{8} * get_num_threads();
      parallel_for(count, 1, [&](int64_t i, int64_t) { halve(nodes[starts[level] + i], goes_on); });
      if (goes_on) return;
    }
  }

  UnsortedPoints points;
  const TreeNode* nodes;
  int32_t* rows;
  uint64_t* scratch;
};

struct PlacePoint {
  SKERRY_HOST_DEVICE void operator()(int64_t position, const int32_t* rows, double* coords) const {
    const double* from = points.values + rows[position] * points.axes;
    bool is_finite = true;
    for (int64_t axis = 0; axis < points.axes; ++axis) is_finite &= std::isfinite(from[axis]);
    for (int64_t axis = 0; axis < points.axes; ++axis)
      coords[position * points.axes + axis] = is_finite ? from[axis] : NAN;
  }

  UnsortedPoints points;
};

/// A node's children have their boxes already. That of no finite point is infinitely far.
struct FitBox {
  SKERRY_HOST_DEVICE void operator()(int64_t i, TreeNode* nodes, double* boxes) const {
    TreeNode& node = nodes[first + i];
    double* const box = boxes + 2 * (first + i) * tree.axes;
    const bool has_children = node.child >= 0;
    const int32_t begin = has_children ? node.child : node.begin;
    const int32_t end = has_children ? node.child + 2 : node.end;
    for (int64_t axis = 0; axis < tree.axes; ++axis) {
      double low = INFINITY;
      double high = -INFINITY;
      for (int32_t part = begin; part < end; ++part) {
        const double lower = has_children ? tree.box(part)[axis] : tree.point(part)[axis];
        const double higher = has_children ? tree.box(part)[tree.axes + axis] : lower;
        low = lower < low ? lower : low;
        high = higher > high ? higher : high;
      }
      box[axis] = low;
      box[tree.axes + axis] = high;
    }
    node.lowest_row = INT32_MAX;
    for (int32_t part = begin; part < end; ++part) {
      const int32_t row = has_children ? nodes[part].lowest_row : tree.rows[part];
      node.lowest_row = row < node.lowest_row ? row : node.lowest_row;
    }
  }

  TreeView tree;
  int64_t first;
};

}  // namespace

void check_points(std::string_view op, std::string_view name, const Context& context,
                  const Tensor& points) {
  Arguments(op, context).check(name, points, 2);
  check_dtype<float, double, Float16, BFloat16, int32_t, int64_t>(op, name, points.dtype());
  if (points.shape()[0] >= INT32_MAX || points.shape()[1] < 1 ||
      points.shape()[1] > kMaxPointAxes) {
    fail(op, "{} must have fewer than {} rows of 1 to {} coordinates, got shape {}", name,
         INT32_MAX, kMaxPointAxes, points.shape());
  }
}

Tree::Tree(const Context& context, const Tensor& points, const Dims& offsets)
    : axes_(points.shape()[1]),
      items_(static_cast<int32_t>(offsets.size() - 1)),
      coords_(context, points.size()),
      rows_(context, points.shape()[0]) {
  const Stream& stream = context.stream();
  Dims starts;
  const std::vector<TreeNode> nodes = lay_out(offsets, starts);
  nodes_ = Buffer<TreeNode>(context, std::ssize(nodes));
  boxes_ = Buffer<double>(context, 2 * nodes_.size() * axes_);
  copy(stream, BufferView(nodes.data(), nodes_.size(), cpu()), nodes_.view());

  const Tensor values = Tensor::empty(context, points.shape(), DType::kFloat64);
  copy_to(context, points, values);
  const UnsortedPoints unsorted{values.data<double>(), axes_};
  const bool is_cpu = context.device() == cpu();
  Buffer<uint64_t> scratch(context, is_cpu ? 2 * size() : 0);
  for_range(stream, {size(), kTree}, NumberPoint{}, rows_.view());
  if (is_cpu)
    HalveBySelecting{unsorted, nodes.data(), rows_.data(), scratch.data()}.halve_all(starts);
  for (size_t level = 0; level + 2 < starts.size() && !is_cpu; ++level) {
    const int64_t count = starts[level + 1] - starts[level];
    halve_by_sorting(context, unsorted, nodes_.const_view().subview(starts[level], count), rows_);
  }
  for_range(stream, {size(), kTree, kIndexGrain}, PlacePoint{unsorted}, rows_.const_view(),
            coords_.view());
  for (size_t level = starts.size() - 1; level-- > 0;) {
    for_range(stream, {starts[level + 1] - starts[level], kTree, kIndexGrain / kRunSize},
              FitBox{view(), starts[level]}, nodes_.view(), boxes_.view());
  }
}

TreeView Tree::view() const {
  return {nodes_.data(), boxes_.data(), coords_.data(), rows_.data(), axes_, items_};
}

}  // namespace skerry::points
