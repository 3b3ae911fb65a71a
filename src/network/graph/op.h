// What an op must say of itself. Each is defined in one file of ops/, which registers it.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "network/graph/attributes.h"
#include "network/graph/operands.h"
#include "network/graph/reach.h"

namespace skerry::nn {

class Frame;
class Setup;

/// Queues one step of a run. Several threads may call it at once, and it may refer to its op.
using Kernel = std::function<void(Frame&)>;

/// Immutable, and the same on every device. A constructor reads the `Attributes`.
class Op {
 public:
  virtual ~Op() = default;

  /// Throws unless the operands suit it.
  virtual Types result_types(const Operands& operands) const = 0;

  /// How far its results see along one axis.
  virtual Reach reach(const ReachQuery& query) const = 0;

  /// Takes its tensors to the device.
  virtual Kernel prepare(const Setup& setup) const = 0;

  /// Whether it picks among its operands' rows by their values, as a detector's candidates are
  /// picked. A small error may change the pick, so calibration measures errors before it.
  virtual bool picks() const { return false; }

  // What passes may do with it. "No" is right for any op, and can only cost time.

  /// Whether its kernel takes that operand as 8-bit codes.
  virtual bool reads_codes(size_t /*operand*/) const { return false; }

  /// Whether each row of its result depends on that row of each operand, and on nothing else.
  virtual bool is_row_wise() const { return false; }

  /// Whether it reads each element of that operand just before it writes its twin, and never again.
  virtual bool may_overwrite(size_t /*operand*/) const { return false; }

  /// Whether no result is negative, given whether that holds for all of its real operands.
  virtual bool is_nonnegative(bool /*operands_are*/) const { return false; }
};

using MakeOp = std::shared_ptr<const Op> (*)(Attributes&);

/// Gives an op its name in files. Define one beside the op, as a constant of the namespace.
struct Registration {
  Registration(std::string_view name, MakeOp make);

  /// For a family, which reads `Attributes::op`.
  Registration(std::span<const std::string_view> names, MakeOp make);
};

template <class Definition>
std::shared_ptr<const Op> make_op(Attributes& attributes) {
  return std::make_shared<Definition>(attributes);
}

/// Null if no op has that name.
MakeOp find_op(std::string_view name);

}  // namespace skerry::nn
