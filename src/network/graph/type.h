// What is known of a graph's values before a run.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "skerry/base/dims.h"
#include "skerry/base/dtype.h"

namespace skerry::nn {

/// A value's place in its graph.
using ValueId = int;

struct SitesType {
  bool has_edge() const { return shape[0] > 0; }
  size_t axes() const { return shape.size(); }

  Dims shape;                   ///< Zeros if the grid has no edge.
  bool past_edge = false;       ///< Whether a coordinate may equal its axis's size.
  bool is_batches = false;      ///< Whether there is one site for each batch item, at the origin.
  bool has_every_item = false;  ///< Whether those are the batch items of an input.
  std::string input = {};       ///< The caller's name for them, if they are an input.
};

/// Rows that have no coordinates, such as those of a plain tensor. A run gives their number.
struct ListType {
  std::string input;
};

/// Every cell of a two-dimensional grid. Those that hold the background share rows.
struct MapType {
  Dims shape;
};

/// A rulebook.
struct PairsType {
  ValueId from;
  ValueId to;
  Dims kernel;         ///< The leading sizes of a weight.
  std::string window;  ///< For people.
};

/// A matrix with a row for each site or entry of another value. It is packed, unless it is real.
struct RowsType {
  static RowsType index(ValueId on, ValueId target) { return {on, 1, DType::kInt32, {}, target}; }

  /// Features, and not masks, indices or coordinates.
  bool is_real() const { return !dtype || is_coded(); }
  bool is_coded() const { return !scales.empty(); }

  ValueId on;
  int64_t channels;
  std::optional<DType> dtype = {};  ///< None stands for the precision that loading chooses.

  /// Of 8-bit codes: the tensors that, one after another, hold the scale of each channel.
  std::vector<std::string> scales = {};

  /// Of an index: the sites or list whose rows it names. An entry of -1 names none.
  std::optional<ValueId> target = {};
};

/// A size of a dense map: `factor` times some sizes of its grid.
struct Extent {
  bool operator==(const Extent&) const = default;

  int64_t factor = 1;
  unsigned sizes = 0;  ///< Bit 0 stands for the batch size, and bit 1 + i for spatial axis i.
};

/// Every cell of a map or of the grid of some sites, in the dtype of the network's outputs.
struct DenseType {
  ValueId on;
  int64_t channels;
  std::vector<Extent> extents;
};

using Type = std::variant<SitesType, ListType, MapType, PairsType, RowsType, DenseType>;
using Types = std::vector<Type>;

/// The grid of sites or of a map, and otherwise nothing.
Dims grid_of(const Type& type);

/// With -1 for a size that depends on an absent `batch_size`, or on a -1 in `shape`.
Dims sizes_of(std::string_view op, const DenseType& type, std::optional<int64_t> batch_size,
              const Dims& shape);

}  // namespace skerry::nn
