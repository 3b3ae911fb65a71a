// One source for both platforms. Each node knows its farthest point, so a pick visits only the
// nodes that it comes nearer to than that. Picks depend on one another: a batch item is one thread.
#include <numeric>

#include "base/check.h"
#include "ops/conv/plan.h"
#include "ops/points/offsets.h"
#include "ops/points/tree.h"
#include "skerry/points.h"
#include "skerry/runtime/for_range.h"
#include "tensor/operands.h"

namespace skerry {
namespace {

constexpr std::string_view kFarthest = "farthest_points";

/// A square below 0 marks a point that is taken or is not finite.
struct FarPoint {
  SKERRY_HOST_DEVICE void keep_farther(const FarPoint& other) {
    if (other.square > square || (other.square == square && other.row < row)) *this = other;
  }

  double square;
  int32_t row;
  int32_t position;
};

struct PickFarthest {
  /// `plan` has each item's first place in `out`, the end, and then each item's first row to pick.
  SKERRY_HOST_DEVICE void operator()(int64_t item, const int64_t* plan, int64_t* out) const {
    const points::TreeNode& root = tree.nodes[item];
    FarPoint pick{-1, INT32_MAX, 0};
    const int64_t wanted = root.begin + plan[tree.items + 1 + item];
    for (int32_t position = root.begin; position < root.end; ++position) {
      const bool is_finite = !std::isnan(tree.point(position)[0]);
      squares[position] = is_finite ? INFINITY : -1;
      const int32_t row = tree.rows[position];
      if (is_finite) pick.keep_farther({row == wanted ? 1.0 : 0.0, row, position});
    }
    for (int64_t i = plan[item]; i < plan[item + 1]; ++i) {
      out[i] = pick.square < 0 ? -1 : pick.row;
      if (pick.square < 0) continue;
      take(static_cast<int32_t>(item), pick.position, i == plan[item]);
      pick = farthest[item];
    }
  }

  SKERRY_HOST_DEVICE void take(int32_t root, int32_t taken, bool is_first) const {
    const double* from = tree.point(taken);
    squares[taken] = -1;
    // The complement of a node stands for its second visit, after its children's.
    int32_t stack[2 * points::kMostLevels + 1] = {root};
    for (int top = 0; top >= 0; --top) {
      const int32_t number = stack[top] < 0 ? ~stack[top] : stack[top];
      const points::TreeNode node = tree.nodes[number];
      FarPoint& own = farthest[number];
      if (stack[top] < 0) {
        own = farthest[node.child];
        own.keep_farther(farthest[node.child + 1]);
        continue;
      }
      const bool holds_it = taken >= node.begin && taken < node.end;
      if (!is_first && !holds_it && tree.square_to_box(from, number) >= own.square) continue;
      if (node.is_leaf()) {
        own = update_leaf(node, from);
        continue;
      }
      stack[top] = ~number;
      stack[top + 1] = node.child;
      stack[top + 2] = node.child + 1;
      top += 3;
    }
  }

  SKERRY_HOST_DEVICE FarPoint update_leaf(const points::TreeNode& leaf, const double* from) const {
    FarPoint best{-1, INT32_MAX, 0};
    for (int32_t position = leaf.begin; position < leaf.end; ++position) {
      const double square = tree.square_to_point(from, position);
      squares[position] = square < squares[position] ? square : squares[position];
      best.keep_farther({squares[position], tree.rows[position], position});
    }
    return best;
  }

  points::TreeView tree;
  double* squares;     // By position: to the nearest pick.
  FarPoint* farthest;  // By node.
};

}  // namespace

Tensor farthest_points(const Context& caller, const Tensor& points, const Dims& counts,
                       const std::optional<Tensor>& offsets, const Dims& starts) {
  points::check_points(kFarthest, "points", caller, points);
  const Context context = conv::building_context(caller);
  Dims items = points::read_item_offsets(kFarthest, "offsets", context, offsets, points.shape()[0]);
  if (items[0] != 0) items.insert(items.begin(), 0);
  const size_t count = items.size() - 1;
  if (counts.size() != 1 && counts.size() != count)
    fail(kFarthest, "count must be a number, or one for each of {} items, got {}", count, counts);
  if (!starts.empty() && starts.size() != count)
    fail(kFarthest, "starts must have a row for each of {} items, got {}", count, starts);
  Dims plan{0};
  for (size_t item = 0; item < count; ++item) {
    const int64_t own = counts[counts.size() > 1 ? item : 0];
    if (own < 0 || own > INT32_MAX)
      fail(kFarthest, "count must be from 0 to {}, got {}", INT32_MAX, own);
    plan.push_back(plan.back() + own);
  }
  Tensor out = Tensor::empty(context, {plan.back()}, DType::kInt64);
  for (size_t item = 0; item < count; ++item) {
    const int64_t start = starts.empty() ? 0 : starts[item];
    if (const int64_t rows = items[item + 1] - items[item];
        start < 0 || (start > 0 && start >= rows))
      fail<IndexError>(kFarthest, "starts[{}] is {}, but its item has {} rows", item, start, rows);
    plan.push_back(start);
  }
  if (out.size() == 0) return out;
  const points::Tree tree(context, points, items);
  Buffer<double> squares(context, tree.size());
  Buffer<FarPoint> farthest(context, tree.node_count());
  const Tensor uploaded = Tensor::from_values(context, plan, {std::ssize(plan)});
  for_range(context.stream(), {static_cast<int64_t>(count), kFarthest, 1},
            PickFarthest{tree.view(), squares.data(), farthest.data()},
            uploaded.view<const int64_t>(), out.view<int64_t>());
  return out;
}

}  // namespace skerry
