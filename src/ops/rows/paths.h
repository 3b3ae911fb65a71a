// The paths of a batch through a tree, checked and laid end to end.
#pragma once

#include <cstdint>
#include <string_view>

#include "skerry/rows/class_tree.h"
#include "skerry/runtime/buffer.h"

namespace skerry::rows {

/// Making one waits for the stream.
struct Paths {
  static Paths in_default_tree(std::string_view op, const Context& context, const Tensor& label,
                               int64_t samples, int64_t classes, DType sums);
  static Paths from_tables(std::string_view op, const Context& context, const TreePaths& tables,
                           int64_t samples, int64_t node_count, DType sums);

  Buffer<int32_t> starts;  ///< Of each sample's entries, and the end of the last.
  Buffer<int32_t> owners;  ///< The sample of each entry.
  Tensor nodes;            ///< int64.
  Tensor signs;            ///< Of the dtype `sums`: 1 for branch 0, and -1 for branch 1.
};

}  // namespace skerry::rows
