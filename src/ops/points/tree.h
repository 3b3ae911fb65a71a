// A k-d tree for each batch item. Nodes are halved at the median, so no spread of points, however
// uneven, makes it deep.
#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>
#include <vector>

#include "skerry/runtime/buffer.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry::points {

/// Points are ordered in runs of this many neighbours, which a SIMD vector takes as its queries.
inline constexpr int32_t kRunSize = 8;

/// A search compares all the points of a node that has no more.
inline constexpr int32_t kLeafSize = 2 * kRunSize;

inline constexpr int kMostLevels = 32;

/// A point's place in the tree's order is its position.
struct TreeNode {
  SKERRY_HOST_DEVICE bool is_leaf() const { return end - begin <= kLeafSize; }

  int32_t begin;
  int32_t end;
  int32_t child;  ///< The first of two, or -1.
  int32_t lowest_row;
};

struct TreeView {
  SKERRY_HOST_DEVICE const double* point(int64_t position) const {
    return coords + position * axes;
  }

  /// The lowest coordinates, and then the highest.
  SKERRY_HOST_DEVICE const double* box(int64_t node) const { return boxes + 2 * node * axes; }

  SKERRY_HOST_DEVICE double square_to_point(const double* from, int64_t position) const {
    double sum = 0;
    for (int64_t axis = 0; axis < axes; ++axis) {
      const double gap = point(position)[axis] - from[axis];
      sum += gap * gap;
    }
    return sum;
  }

  /// It is rounded as `square_to_point` is, and so is never above that of a point in the node.
  SKERRY_HOST_DEVICE double square_to_box(const double* from, int64_t node) const {
    double sum = 0;
    for (int64_t axis = 0; axis < axes; ++axis) {
      const double below = box(node)[axis] - from[axis];
      const double above = from[axis] - box(node)[axes + axis];
      const double gap = below > 0 ? below : above > 0 ? above : 0;
      sum += gap * gap;
    }
    return sum;
  }

  /// The batch item of a position, which is also the number of its root.
  SKERRY_HOST_DEVICE int32_t item_at(int64_t position) const {
    int32_t item = 0;
    for (int32_t span = items; span > 1; span -= span / 2)
      item += nodes[item + span / 2 - 1].end <= position ? span / 2 : 0;
    return item;
  }

  const TreeNode* nodes;
  const double* boxes;
  const double* coords;  ///< By position. A point that is not finite is all NaN.
  const int32_t* rows;   ///< By position.
  int64_t axes;
  int32_t items;
};

/// Throws unless they are rows of real numbers or integers, within the limits.
void check_points(std::string_view op, std::string_view name, const Context& context,
                  const Tensor& points);

class Tree {
 public:
  /// `offsets` run from 0 to the number of points. On the CPU the stream is inline.
  Tree(const Context& context, const Tensor& points, const Dims& offsets);

  TreeView view() const;
  int64_t size() const { return rows_.size(); }
  int64_t node_count() const { return nodes_.size(); }

 private:
  int64_t axes_;
  int32_t items_;
  Buffer<TreeNode> nodes_;
  Buffer<double> boxes_;
  Buffer<double> coords_;
  Buffer<int32_t> rows_;
};

}  // namespace skerry::points
