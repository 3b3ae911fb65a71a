// A network's graph, checked. docs/network-format.md describes its JSON.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "nn/function.h"
#include "ops/conv/geometry.h"
#include "skerry/conv/sites.h"
#include "skerry/conv/sparse_pool.h"
#include "skerry/network.h"

namespace skerry::nn {

struct TensorInfo {
  DType dtype;
  Dims shape;
};

/// Where a graph's tensors come from. Both functions throw if there is none of that name.
struct TensorSource {
  std::string name;  ///< Starts every error.
  std::function<TensorInfo(const std::string&)> info;
  std::function<Tensor(const std::string&)> read;  ///< On the CPU. Any thread may call it.
};

enum class WindowKind : uint8_t {
  kSubmanifold,
  kRegular,
  kTransposed,
  kInverse,

  // For a grid without an edge: `Rulebook::between`, and its inverse.
  kListed,
  kListedInverse,
};

/// Each list has an entry for each axis. An inverse window has those of the one that it undoes.
struct Window {
  auto operator<=>(const Window&) const = default;

  WindowKind kind = WindowKind::kSubmanifold;
  Dims kernel = {};
  Dims stride = {};
  Dims padding = {};
  Dims dilation = {};
  Dims output_padding = {};
  std::vector<Dims> offsets = {};  ///< Of a listed window, whose `kernel` is their number.
};

/// The sites that some steps share: the input's, those that a window reaches, a union, or those
/// that a rule derives from a union.
struct SiteSet {
  auto operator<=>(const SiteSet&) const = default;
  bool is_union() const { return window.kernel.empty(); }
  bool is_batches() const { return rule && std::ranges::count(rule->scale, 0) > 0; }

  std::vector<int> sources;  ///< Earlier sets. The input's has none.
  Window window;
  std::optional<SiteRule> rule = {};
};

enum class Op : uint8_t {
  kInput,
  kConv,
  kLinear,
  kMaxPool,
  kDepthwise,
  kSumPool,
  kAvgPool,
  kGlobalPool,
  kBroadcast,
  kAffine,
  kFunction,
  kGrouped,
  kColumns,
  kConcat,
  kSparseAdd,
  kQuantize,

  // These give a dense tensor.
  kDense,
  kReshape,
  kPermute,
};

/// A size of a dense tensor: `factor` times some sizes of its grid.
struct Extent {
  bool operator==(const Extent&) const = default;

  int64_t factor = 1;
  unsigned sizes = 0;  ///< Bit 0 stands for the batch size, and bit 1 + i for spatial axis i.
};

struct Step {
  bool is_dense() const { return op >= Op::kDense; }
  bool is_product() const { return op == Op::kConv || op == Op::kLinear; }
  bool is_channel_sum() const { return op >= Op::kDepthwise && op <= Op::kAvgPool; }

  std::string name;
  std::string op_name;
  Op op = Op::kInput;
  std::vector<int> inputs = {};
  Window window = {};

  // Names of tensors, or empty. A bias is a `shift`.
  std::string weight = {};
  std::string scale = {};
  std::string shift = {};

  Function function = Function::kIdentity;
  Grouped grouped = Grouped::kSum;
  Pooling pooling = Pooling::kSum;
  double a = 0;
  double b = 0;
  int64_t group = 0;
  Dims indices = {};  ///< The chosen columns, or the order of a dense tensor's axes.
  bool channels_first = true;
  bool is_integer = false;           ///< Of a product whose weight is int8.
  std::optional<double> error = {};  ///< As in `LayerError`.

  // What it gives.
  int sites = 0;
  int64_t channels = 0;
  std::optional<DType> code = {};  ///< uint8 or int8, if the features are quantised.
  std::vector<Extent> extents = {};
};

struct GraphOutput {
  std::string name;
  int step;
  OutputKind kind;
};

struct Graph {
  /// The spatial shape of each set of sites. Throws if the input's is too small for some window.
  std::vector<Dims> shapes(std::string_view op, const Dims& input_shape) const;

  bool has_edge() const { return shape[0] > 0; }

  DType dtype;              ///< Of the outputs.
  Dims shape;               ///< Zeros if the grid has no edge.
  std::vector<Step> steps;  ///< The first is the input. Each comes after those that it reads.
  std::vector<SiteSet> site_sets;
  std::vector<std::string> site_names;  ///< Their own, or those of the steps that make them.
  std::vector<GraphOutput> outputs;
  std::optional<double> error;  ///< As in `Quantization`.
};

/// Throws a `ValueError` that starts with the source's name, unless the graph can run. It reads no
/// tensor's elements.
Graph parse_graph(std::string_view text, const TensorSource& tensors);

/// For a window that is not inverse, over an input of this shape.
conv::Geometry geometry_of(std::string_view op, const Window& window, const Dims& shape);

/// With -1 for a size that depends on an absent `batch_size`.
Dims sizes_of(std::string_view op, const std::vector<Extent>& extents,
              std::optional<int64_t> batch_size, const Dims& shape);

/// Throws if an output's row depends on more than its surroundings.
void check_local(const Graph& graph);

// `Network::reach` and `Network::stride`.
Dims reach_of(const Graph& graph);
Dims stride_of(const Graph& graph);

}  // namespace skerry::nn
