// Rows times a weight: `conv`, through pairs, and `linear`.
#pragma once

#include <memory>
#include <optional>

#include "network/ops/stages.h"

namespace skerry::nn {

class Product final : public Staged {
 public:
  explicit Product(Attributes& attributes);

  bool is_integer() const { return weight_.dtype == DType::kInt8; }
  const TensorInfo& weight() const { return weight_; }

  /// As in `LayerError`.
  const std::optional<double>& error() const { return error_; }

  /// A `linear` that takes pairs, of a window whose weight has no leading sizes.
  std::shared_ptr<const Op> through_pairs() const;

  Types result_types(const Operands& operands) const override;
  Reach reach(const ReachQuery& query) const override;
  Kernel prepare(const Setup& setup) const override;
  std::shared_ptr<const Op> followed_by(const Stages& next, bool is_narrow) const override;
  bool reads_codes(size_t /*operand*/) const override { return is_integer(); }
  bool is_row_wise() const override { return !has_pairs_; }
  bool may_overwrite(size_t operand) const override { return operand == residual(); }

 private:
  size_t residual() const { return has_pairs_ ? 2 : 1; }

  bool has_pairs_;
  TensorInfo weight_;
  AffineTensors own_;
  std::optional<double> error_;
  Stages stages_;
  Stages tail_;  // Done on each part of the result, while it is in the cache.
};

/// Whether the epilogue of a convolution can do that: it has no function but a residual's sum.
bool fits_epilogue(const Stages& stages, bool is_narrow);

/// Checks features and pairs as the first two operands. Returns the pairs.
const PairsType& check_paired(const Operands& operands);

/// Checks the operands after the first `count`, which are a residual or nothing.
void check_residual(const Operands& operands, size_t count, const Stages& stages, ValueId on);

}  // namespace skerry::nn
