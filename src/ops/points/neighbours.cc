// `knn` and `radius_search`. One source for both platforms.
#include <cmath>
#include <optional>

#include "base/check.h"
#include "ops/conv/plan.h"
#include "ops/points/offsets.h"
#include "ops/points/search.h"
#include "skerry/points.h"
#include "skerry/runtime/for_range.h"
#include "tensor/operands.h"

namespace skerry {
namespace {

using points::Search;

/// The best neighbours of one query so far, as a heap with the worst on top.
struct NeighbourHeap {
  SKERRY_HOST_DEVICE bool is_before(double square, int64_t row, int64_t slot) const {
    if (by_index || square == squares[slot]) return row < rows[slot];
    return square < squares[slot];
  }

  SKERRY_HOST_DEVICE bool wants(double square, int64_t row) const {
    return square < bar && (size < limit || is_before(square, row, 0));
  }

  SKERRY_HOST_DEVICE void set(int64_t slot, double square, int64_t row) const {
    squares[slot] = square;
    rows[slot] = row;
  }

  SKERRY_HOST_DEVICE void replace_top(double square, int64_t row) const {
    int64_t slot = 0;
    for (int64_t child = 1; child < size; slot = child, child = 2 * child + 1) {
      if (child + 1 < size && is_before(squares[child], rows[child], child + 1)) ++child;
      if (!is_before(square, row, child)) break;
      set(slot, squares[child], rows[child]);
    }
    set(slot, square, row);
  }

  SKERRY_HOST_DEVICE void add(double square, int64_t row) {
    if (size == limit) return replace_top(square, row);
    int64_t slot = size++;
    for (; slot > 0 && !is_before(square, row, (slot - 1) / 2); slot = (slot - 1) / 2)
      set(slot, squares[(slot - 1) / 2], rows[(slot - 1) / 2]);
    set(slot, square, row);
  }

  /// Leaves the best first.
  SKERRY_HOST_DEVICE void sort() {
    while (size > 1) {
      const double square = squares[--size];
      const int64_t row = rows[size];
      set(size, squares[0], rows[0]);
      replace_top(square, row);
    }
  }

  double* squares;
  int64_t* rows;
  int64_t limit;
  double bar;
  bool by_index;
  int64_t size = 0;
};

struct FindNeighbours {
  SKERRY_HOST_DEVICE void operator()(int64_t position, double* squares) const {
    const int64_t start = search.queries.rows[position] * search.limit;
    NeighbourHeap heap{squares + start, search.indices + start, search.limit, search.bar, by_index};
    const double* query = search.queries.point(position);
    if (!std::isnan(query[0])) walk(search.queries.item_at(position), query, heap);
    const int64_t found = heap.size;
    heap.sort();
    for (int64_t slot = 0; slot < search.limit; ++slot) {
      search.write(start + slot, slot < found ? heap.rows[slot] : -1,
                   slot < found ? heap.squares[slot] : 0);
    }
  }

  SKERRY_HOST_DEVICE void walk(int32_t root, const double* query, NeighbourHeap& heap) const {
    const points::TreeView& tree = search.points;
    int32_t nodes[points::kMostLevels + 1] = {root};
    double gaps[points::kMostLevels + 1] = {tree.square_to_box(query, root)};
    for (int top = 0; top >= 0; --top) {
      const points::TreeNode node = tree.nodes[nodes[top]];
      if (!heap.wants(gaps[top], node.lowest_row)) continue;
      if (node.is_leaf()) {
        for (int32_t position = node.begin; position < node.end; ++position) {
          const double square = tree.square_to_point(query, position);
          if (heap.wants(square, tree.rows[position])) heap.add(square, tree.rows[position]);
        }
        continue;
      }
      const double left = tree.square_to_box(query, node.child);
      const double right = tree.square_to_box(query, node.child + 1);
      const bool starts_right =
          by_index ? tree.nodes[node.child + 1].lowest_row == node.lowest_row : right < left;
      nodes[top] = node.child + (starts_right ? 0 : 1);
      gaps[top] = starts_right ? left : right;
      nodes[top + 1] = node.child + (starts_right ? 1 : 0);
      gaps[top + 1] = starts_right ? right : left;
      top += 2;
    }
  }

  Search search;
  bool by_index;
};

struct SearchRequest {
  std::string_view op;
  std::string_view limit_name;
  int64_t limit;
  double bar;
  NeighbourOrder order;
};

Neighbours find_neighbours(const SearchRequest& request, const Context& caller, const Tensor& cloud,
                           const Tensor& queries, const PointOffsets& offsets) {
  const std::string_view op = request.op;
  points::check_points(op, "points", caller, cloud);
  points::check_points(op, "queries", caller, queries);
  if (cloud.shape()[1] != queries.shape()[1]) {
    fail(op, "points and queries must have as many coordinates, got shapes {} and {}",
         cloud.shape(), queries.shape());
  }
  if (request.limit < 1 || request.limit > INT32_MAX)
    fail(op, "{} must be from 1 to {}, got {}", request.limit_name, INT32_MAX, request.limit);
  if (offsets.points.has_value() != offsets.queries.has_value())
    fail(op, "point_offsets and query_offsets must be given together");
  const Context context = conv::building_context(caller);
  const int64_t count = queries.shape()[0];
  Dims ours =
      points::read_item_offsets(op, "point_offsets", context, offsets.points, cloud.shape()[0]);
  Dims theirs = points::read_item_offsets(op, "query_offsets", context, offsets.queries, count);
  if (ours.size() != theirs.size()) {
    fail(op, "point_offsets and query_offsets must be equally long, got {} and {}", ours.size(),
         theirs.size());
  }
  if (ours[0] != 0 || theirs[0] != 0) {
    ours.insert(ours.begin(), 0);
    theirs.insert(theirs.begin(), 0);
  }

  const bool is_wide = cloud.dtype() == DType::kFloat64;
  const Dims shape{count, request.limit};
  Neighbours found{Tensor::empty(context, shape, DType::kInt64),
                   Tensor::empty(context, shape, is_wide ? DType::kFloat64 : DType::kFloat32)};
  if (count == 0) return found;
  const points::Tree tree(context, cloud, ours);
  std::optional<points::Tree> other;
  if (!same_elements(cloud, queries) || ours != theirs) other.emplace(context, queries, theirs);
  const Search search{tree.view(),
                      other ? other->view() : tree.view(),
                      request.limit,
                      request.bar,
                      found.indices.mutable_data<int64_t>(),
                      is_wide ? nullptr : found.distances.mutable_data<float>(),
                      is_wide ? found.distances.mutable_data<double>() : nullptr};
  const bool by_index = request.order == NeighbourOrder::kIndex;
  const TensorOperation operation(context.stream(), op, {}, {&found.indices, &found.distances});
  if (context.device() == cpu() && !by_index && request.limit <= points::kMostInLanes) {
    points::find_nearest(search);
  } else {
    Buffer<double> squares(context, found.indices.size());
    for_range(context.stream(), {count, op, 64}, FindNeighbours{search, by_index}, squares.view());
  }
  return found;
}

}  // namespace

Neighbours knn(const Context& context, const Tensor& points, const Tensor& queries, int64_t k,
               const PointOffsets& offsets) {
  return find_neighbours({"knn", "k", k, INFINITY, NeighbourOrder::kNearest}, context, points,
                         queries, offsets);
}

Neighbours radius_search(const Context& context, const Tensor& points, const Tensor& queries,
                         double radius, int64_t limit, const PointOffsets& offsets,
                         NeighbourOrder order) {
  if (std::isnan(radius) || radius < 0)
    fail("radius_search", "radius must be 0 or more, got {}", radius);
  const double bar = std::nextafter(radius * radius, INFINITY);
  return find_neighbours({"radius_search", "limit", limit, bar, order}, context, points, queries,
                         offsets);
}

}  // namespace skerry
