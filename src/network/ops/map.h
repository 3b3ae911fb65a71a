// Steps that work on single elements: affine maps, functions, arithmetic, `columns` and `quantize`.
#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "network/ops/stages.h"

namespace skerry::nn {

class Map : public Staged {
 public:
  explicit Map(Attributes& attributes);

  /// `columns` are those of the first operand that it takes, if not all.
  explicit Map(Stages stages, std::optional<Dims> columns = {})
      : stages_(std::move(stages)), columns_(std::move(columns)) {}

  /// Null if it chooses columns, which no kernel does after its own work.
  const Stages* as_stages() const { return columns_ ? nullptr : &stages_; }

  Types result_types(const Operands& operands) const override;
  Reach reach(const ReachQuery& query) const override { return query.row_wise(); }
  Kernel prepare(const Setup& setup) const override;
  std::shared_ptr<const Op> followed_by(const Stages& next, bool is_narrow) const override;
  bool reads_codes(size_t /*operand*/) const override { return true; }
  bool is_row_wise() const override { return true; }
  bool may_overwrite(size_t operand) const override { return operand > 0 || !columns_; }
  bool is_nonnegative(bool operands_are) const override;

 private:
  Stages stages_;
  std::optional<Dims> columns_;
};

/// The channels of a map's result from a first operand with `channels`, with its second checked.
int64_t joint_channels(const Operands& operands, const Stages& stages, ValueId on,
                       int64_t channels);

/// How a map reads one operand.
class MapOperand {
 public:
  /// One with a single channel is repeated to `channels`.
  MapOperand(const Setup& setup, size_t operand, int64_t channels,
             std::optional<Dims> columns = {});

  rowwise::RowsView view(const Frame& frame) const;

  /// Of the codes that it reads, or nothing.
  const Affine::Values& scales() const { return scales_; }

 private:
  size_t operand_;
  Affine::Values scales_;
  std::optional<Tensor> columns_;
};

}  // namespace skerry::nn
