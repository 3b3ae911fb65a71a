// What an op sees of a run.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <variant>

#include "network/graph/type.h"
#include "ops/conv/overflow.h"
#include "ops/conv/padding.h"
#include "ops/conv/plan.h"
#include "ops/maps/cells.h"
#include "skerry/network.h"

namespace skerry::maps {
class Pairing;
}

namespace skerry::nn {

/// The sites, list or map that rows are on. Sites are in the order of their keys, so that the rows
/// of a tile are neighbours in memory too.
struct Level {
  static Level of(conv::Side side, const Level& source) {
    const int64_t rows = side.coords.shape()[0];
    return {rows, side.shape, source.batch_size, std::move(side), source.box};
  }

  int64_t rows;
  Dims shape = {};  ///< The model's. That of `side` is larger if sites may lie past the edge.
  int64_t batch_size = 0;
  conv::Side side = {};  ///< Without an edge it need not have `sites`, unless they are padded.
  conv::Box box = {};    ///< Where padded sites lie.

  /// The model's row for each of these, or null if they are the same.
  std::shared_ptr<const Buffer<int32_t>> order = {};

  std::shared_ptr<const maps::Cells> cells = {};  ///< Of a map, which has no coordinates.
};

using Pairs = std::shared_ptr<const conv::Plan>;
using CellPairs = std::shared_ptr<const maps::Pairing>;

/// Rows are a matrix whose rows have no gaps, and may be any distance apart.
using RunValue = std::variant<std::monostate, Level, Pairs, CellPairs, Tensor>;

class Frame {
 public:
  /// For scratch, and for all that stays inside the run. On the CPU its stream is inline.
  virtual const Context& context() const = 0;

  /// For a dense result, which the caller may be given.
  virtual const Context& lasting_context() const = 0;

  /// Starts every error.
  virtual std::string_view where() const = 0;

  virtual size_t size() const = 0;
  const Tensor& tensor(size_t operand) const { return std::get<Tensor>(value(operand)); }
  const conv::Plan& pairs(size_t operand) const;

  /// Null unless the pairs read a map.
  const maps::Pairing* cell_pairs(size_t operand) const;

  /// The operand itself if it is sites, a list or a map, and otherwise what it is on.
  virtual const Level& level(size_t operand) const = 0;

  /// Where to write rows. A step whose rows would all be empty is not run.
  virtual Tensor result() = 0;

  /// For any result but features on sites that were known before.
  virtual void give(RunValue value, size_t result = 0) = 0;

  /// Of an operand or the result, if it has codes.
  virtual std::optional<conv::Overflow> overflow(size_t operand) = 0;
  virtual std::optional<conv::Overflow> result_overflow() = 0;

  /// The caller's arguments, whose dtypes and shapes have been checked.
  virtual const NetworkInput& input() const = 0;
  virtual const Tensor& given(const std::string& name) const = 0;

  /// Null unless the run is queued. Sites are then padded, and nothing may wait.
  virtual const conv::Capacity* capacity() const = 0;

  /// For the sites or the list that are a result.
  virtual conv::Room room(size_t result) const = 0;
  conv::Room room() const { return room(0); }

  /// Throws if the run is queued. `what` is the step's reason.
  void allow_wait(std::string_view what) const;

  /// For the profile.
  double flops = 0;

 protected:
  ~Frame() = default;

  virtual const RunValue& value(size_t operand) const = 0;
};

/// Where the padded sites of a grid lie. Throws unless keys and coordinates of `dtype` hold them.
conv::Box padded_box(const Frame& frame, const Dims& shape, int64_t batch_size, DType dtype);

}  // namespace skerry::nn
