// Building trees, on the host. paths.cc walks them.
#include "skerry/rows/class_tree.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/check.h"
#include "base/visit_dtype.h"

namespace skerry {
namespace {

/// So that classes, nodes and branches all have int32 numbers.
constexpr int64_t kMaxClasses = int64_t{1} << 30;

void check_classes(std::string_view op, int64_t classes) {
  if (classes < 2 || classes > kMaxClasses) {
    fail(op, "a tree has from 2 to {} classes, got {}", kMaxClasses, classes);
  }
}

}  // namespace

ClassTree::ClassTree(const Context& context, const Dims& children) {
  constexpr std::string_view kOp = "ClassTree";
  const int64_t nodes = std::ssize(children) / 2;
  const int64_t classes = nodes + 1;
  std::vector<int32_t> branches(classes + nodes, -1);
  std::vector<int32_t> depths(classes + nodes);
  // There are as many branches as classes and nodes below the root, so if none is reached twice,
  // all are reached.
  for (int64_t branch = 0; branch < 2 * nodes; ++branch) {
    const int64_t node = branch / 2;
    const int64_t child = children[branch];
    if (child < 0 || child >= classes + nodes || (child >= classes && child <= classes + node)) {
      fail<IndexError>(kOp, "children must be classes or later nodes, got {} at [{}, {}]", child,
                       node, branch % 2);
    }
    if (branches[child] >= 0) {
      fail(kOp, "children must not repeat, got {} again at [{}, {}]", child, node, branch % 2);
    }
    branches[child] = static_cast<int32_t>(branch);
    depths[child] = depths[classes + node] + 1;
  }
  depth_ = std::ranges::max(depths);
  const std::vector<int32_t> narrow(children.begin(), children.end());
  children_ = Tensor::from_values(context, narrow, {nodes, 2}).as_read_only();
  branches_ = Tensor::from_values(context, branches, {classes + nodes}).as_read_only();
}

ClassTree ClassTree::balanced(const Context& context, int64_t num_classes) {
  check_classes("ClassTree.balanced", num_classes);
  Dims children(2 * (num_classes - 1));
  for (int64_t branch = 0; branch < std::ssize(children); ++branch) {
    const int64_t in_heap = branch + 2;
    children[branch] = in_heap >= num_classes ? in_heap - num_classes : num_classes + in_heap - 1;
  }
  return {context, children};
}

ClassTree ClassTree::huffman(const Context& context, std::span<const double> counts) {
  constexpr std::string_view kOp = "ClassTree.huffman";
  const int64_t classes = std::ssize(counts);
  check_classes(kOp, classes);
  for (int64_t c = 0; c < classes; ++c) {
    if (!std::isfinite(counts[c]) || counts[c] < 0) {
      fail(kOp, "counts must be finite and not negative, got {} at position {}", counts[c], c);
    }
  }
  Dims leaves(classes);
  std::iota(leaves.begin(), leaves.end(), 0);
  std::ranges::sort(leaves, {}, [&](int64_t c) { return std::pair(counts[c], c); });

  // Nodes are made from the last to the root, with rising totals, so the rarest of what is left is
  // at the head of one of two queues. On a tie the leaf goes first, which keeps the tree shallow.
  Dims children(2 * (classes - 1));
  std::vector<double> totals(classes - 1);
  auto leaf = leaves.begin();
  int64_t orphan = classes - 2;
  for (int64_t branch = std::ssize(children); branch-- > 0;) {
    const int64_t node = branch / 2;
    if (leaf != leaves.end() && (orphan == node || counts[*leaf] <= totals[orphan])) {
      totals[node] += counts[*leaf];
      children[branch] = *leaf++;
    } else {
      totals[node] += totals[orphan];
      children[branch] = classes + orphan--;
    }
  }
  return {context, children};
}

ClassTree ClassTree::from_children(const Context& context, const Tensor& children) {
  constexpr std::string_view kOp = "ClassTree";
  check_dtype<int32_t, int64_t>(kOp, "children", children.dtype());
  if (children.ndim() != 2 || children.shape()[1] != 2) {
    fail(kOp, "children must have shape [nodes, 2], got {}", children.shape());
  }
  check_classes(kOp, children.shape()[0] + 1);
  return visit_dtype<int32_t, int64_t>(children.dtype(), [&]<class Index>() {
    const std::vector<Index> values = children.to_vector<Index>();
    return ClassTree(context, Dims(values.begin(), values.end()));
  });
}

}  // namespace skerry
