// The binary tree of a hierarchical softmax.
#pragma once

#include <cstdint>
#include <span>

#include "skerry/base/api.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry {

/// For each sample, the nodes from its class's parent up to the root, and the branch taken at each.
/// Both are int64 [samples, depth], and -1 fills up a short path.
struct TreePaths {
  Tensor table;
  Tensor code;
};

/// C classes at the leaves, from 2 to 2^30 of them, and C - 1 nodes of which 0 is the root.
/// It is checked when it is built, which happens on the host, and then never changes.
class SKERRY_API ClassTree {
 public:
  /// The default tree of `hsigmoid_loss`.
  static ClassTree balanced(const Context& context, int64_t num_classes);

  /// The tree with the least mean depth for classes that occur `counts` times. Equal counts are
  /// taken in the order of their classes, so the same counts always give the same tree.
  static ClassTree huffman(const Context& context, std::span<const double> counts);

  /// From int32 or int64 `children()`, on any device.
  static ClassTree from_children(const Context& context, const Tensor& children);

  int64_t num_classes() const { return children_.shape()[0] + 1; }
  int64_t depth() const { return depth_; }  ///< The nodes on the longest path.
  Device& device() const { return children_.device(); }

  /// int32 [C - 1, 2]: where the two branches of each node lead. Class c is c, and node n is C + n.
  /// A node's number is above its parent's.
  const Tensor& children() const { return children_; }

  /// int32 [2 C - 1]: the branch, 2 × node + bit, that leads to each class and node; -1 at the
  /// root.
  const Tensor& branches() const { return branches_; }

  /// `label` is int32 or int64, [samples] or [samples, 1]. Checking it waits for the stream.
  TreePaths paths(const Context& context, const Tensor& label) const;

 private:
  ClassTree(const Context& context, const Dims& children);

  Tensor children_;
  Tensor branches_;
  int64_t depth_ = 0;
};

}  // namespace skerry
