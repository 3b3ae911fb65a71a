// One source for both platforms.
#include "ops/rows/paths.h"

#include <bit>

#include "ops/primitives.h"
#include "ops/rows/groups.h"
#include "ops/rows/operands.h"
#include "skerry/runtime/for_range.h"

namespace skerry {
namespace rows {
namespace {

/// Samples at a time, each with a path of some tens of nodes.
constexpr int64_t kPathGrain = 1024;

struct Turn {
  int64_t node;
  bool bit;
};

/// The nodes and then the classes are numbered as in a binary heap.
struct DefaultTree {
  SKERRY_HOST_DEVICE uint64_t leaf(int64_t sample) const { return labels[sample] + classes; }

  SKERRY_HOST_DEVICE int32_t length(int64_t sample, uint64_t* /*first_bad*/) const {
    return leaf(sample) >> longest != 0 ? longest : longest - 1;
  }

  SKERRY_HOST_DEVICE Turn turn(int64_t sample, int64_t j) const {
    const uint64_t below = leaf(sample) >> j;
    return {static_cast<int64_t>(below / 2 - 1), below % 2 != 0};
  }

  Indices labels;
  uint64_t classes;
  int32_t longest;
};

struct Tables {
  SKERRY_HOST_DEVICE int32_t length(int64_t sample, uint64_t* first_bad) const {
    int32_t j = 0;
    for (; j < longest && nodes[sample * longest + j] >= 0; ++j) {
      if (nodes[sample * longest + j] >= node_count) lower_to(first_bad, sample * longest + j);
    }
    return j;
  }

  SKERRY_HOST_DEVICE Turn turn(int64_t sample, int64_t j) const {
    return {nodes[sample * longest + j], codes[sample * longest + j] != 0};
  }

  Indices nodes;
  Indices codes;
  int64_t longest;
  int64_t node_count;
};

template <class Tree>
struct MeasurePath {
  SKERRY_HOST_DEVICE void operator()(int64_t sample, int32_t* lengths, uint64_t* first_bad) const {
    lengths[sample] = tree.length(sample, first_bad);
  }

  Tree tree;
};

template <class Tree>
struct ListPath {
  SKERRY_HOST_DEVICE void operator()(int64_t sample, const int32_t* starts, int32_t* owners,
                                     int64_t* nodes, Reals signs) const {
    const int64_t begin = starts[sample];
    const int64_t end = starts[sample + 1];
    for (int64_t k = begin; k < end; ++k) {
      const Turn turn = tree.turn(sample, k - begin);
      owners[k] = static_cast<int32_t>(sample);
      nodes[k] = turn.node;
      signs.set(k, static_cast<float>(1 - 2 * static_cast<int>(turn.bit)));
    }
  }

  Tree tree;
};

template <class Tree>
Paths list_paths(std::string_view op, const Context& context, const Tree& tree, int64_t samples,
                 DType sums, BufferView<uint64_t> first_bad) {
  Paths paths{Buffer<int32_t>::zeros(context, samples + 1), {}, {}, {}};
  for_range(context.stream(), {samples, op, kPathGrain}, MeasurePath<Tree>{tree},
            paths.starts.view(), first_bad);
  exclusive_scan(context, paths.starts);
  const int64_t entries = read_element(context, paths.starts.view(), samples);
  paths.owners = Buffer<int32_t>(context, entries);
  paths.nodes = Tensor::empty(context, {entries}, DType::kInt64);
  paths.signs = Tensor::empty(context, {entries}, sums);
  for_range(context.stream(), {samples, op, kPathGrain}, ListPath<Tree>{tree},
            paths.starts.const_view(), paths.owners.view(), paths.nodes.view<int64_t>(),
            reals_of(paths.signs));
  return paths;
}

Tensor checked_labels(std::string_view op, const Context& context, const Tensor& label,
                      int64_t samples, int64_t classes) {
  check_column(op, "label", label, samples);
  Tensor labels = checked_indices(op, context, "label", label);
  check_range(op, context, "label", labels, classes);
  return labels;
}

struct ClimbTree {
  SKERRY_HOST_DEVICE void operator()(int64_t sample, int64_t* table, int64_t* code) const {
    int32_t branch = branches[labels[sample]];
    for (int64_t k = sample * depth; k < (sample + 1) * depth; ++k) {
      table[k] = branch >> 1;
      code[k] = branch < 0 ? -1 : branch & 1;
      if (branch >= 0) branch = branches[classes + (branch >> 1)];
    }
  }

  Indices labels;
  const int32_t* branches;
  int64_t classes;
  int64_t depth;
};

}  // namespace

Paths Paths::in_default_tree(std::string_view op, const Context& context, const Tensor& label,
                             int64_t samples, int64_t classes, DType sums) {
  const Tensor labels = checked_labels(op, context, label, samples, classes);
  const auto longest = static_cast<int32_t>(std::bit_width<uint64_t>(classes - 1));
  check_entries(op, "the paths", samples * longest);
  const TensorOperation operation(context.stream(), op, {&labels}, {});
  return list_paths(op, context,
                    DefaultTree{indices_of(labels), static_cast<uint64_t>(classes), longest},
                    samples, sums, {});
}

Paths Paths::from_tables(std::string_view op, const Context& context, const TreePaths& tables,
                         int64_t samples, int64_t node_count, DType sums) {
  const Dims& shape = tables.table.shape();
  if (shape.size() != 2 || shape[0] != samples) {
    fail(op, "path_table must have shape [{}, length], got {}", samples, shape);
  }
  if (tables.code.shape() != shape) {
    fail(op, "path_code must have shape {}, got {}", shape, tables.code.shape());
  }
  const Tensor nodes = checked_indices(op, context, "path_table", tables.table);
  const Tensor codes = checked_indices(op, context, "path_code", tables.code);
  const TensorOperation operation(context.stream(), op, {&nodes, &codes}, {});
  auto verdict = new_verdict<uint64_t>(context);
  Paths paths =
      list_paths(op, context, Tables{indices_of(nodes), indices_of(codes), shape[1], node_count},
                 samples, sums, verdict.view());
  if (const uint64_t bad = read_element(context, verdict.view()); bad != kNone) {
    fail<IndexError>(op, "path_table must be below the weight's {} rows, got {} at [{}, {}]",
                     node_count, read_index(context, nodes, bad), bad / shape[1], bad % shape[1]);
  }
  return paths;
}

}  // namespace rows

TreePaths ClassTree::paths(const Context& context, const Tensor& label) const {
  constexpr std::string_view kOp = "ClassTree.paths";
  Arguments(kOp, context).check_device("tree", device());
  const int64_t samples = label.size();
  const Tensor labels = rows::checked_labels(kOp, context, label, samples, num_classes());
  TreePaths paths{Tensor::empty(context, {samples, depth_}, DType::kInt64),
                  Tensor::empty(context, {samples, depth_}, DType::kInt64)};
  const TensorOperation operation(context.stream(), kOp, {&labels, &branches_},
                                  {&paths.table, &paths.code});
  for_range(
      context.stream(), {samples, kOp, rows::kPathGrain},
      rows::ClimbTree{rows::indices_of(labels), branches_.data<int32_t>(), num_classes(), depth_},
      paths.table.view<int64_t>(), paths.code.view<int64_t>());
  return paths;
}

}  // namespace skerry
