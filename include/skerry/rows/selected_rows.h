// A tensor of which only some rows are stored, such as the gradient of an embedding table.
#pragma once

#include <cstdint>
#include <variant>

#include "skerry/base/api.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry {

namespace rows {
class Groups;
}

/// Stands for the [height, ...] tensor whose row r sums the values[i] with rows[i] = r.
class SKERRY_API SelectedRows {
 public:
  /// `rows` is int32 or int64 [n], in any order and with repeats; n is below 2^31 - 1. It is
  /// checked and copied, which waits for the stream. `values` is [n, ...], and is shared.
  SelectedRows(const Context& context, const Tensor& rows, Tensor values, int64_t height);

  const Tensor& rows() const { return rows_; }  ///< int64, and read-only.
  const Tensor& values() const { return values_; }
  int64_t height() const { return height_; }
  Device& device() const { return values_.device(); }

  /// [height, ...].
  Dims dense_shape() const;

  /// Whether the rows are distinct and ascending.
  bool is_merged() const { return is_merged_; }

  /// The same rows with other values, of any dtype and trailing shape.
  SelectedRows with_values(Tensor values) const;

 private:
  friend class rows::Groups;
  SelectedRows() = default;

  Tensor rows_;
  Tensor values_;
  int64_t height_ = 0;
  bool is_merged_ = true;
};

/// What an optimiser takes.
using Gradient = std::variant<Tensor, SelectedRows>;

// Sums take float32, float64, float16 and bfloat16. Halves add in float32 and are rounded once.

/// Distinct rows, ascending, each with the sum of its values. A sum of zero stays. If `x` is merged
/// already, the result shares its values.
SKERRY_API SelectedRows merge(const Context& context, const SelectedRows& x);

SKERRY_API Tensor to_dense(const Context& context, const SelectedRows& x);

/// The merged sum of two with one dense shape and dtype.
SKERRY_API SelectedRows add(const Context& context, const SelectedRows& a, const SelectedRows& b);

/// `x` times `factor`, with the same rows. `total_norm` gives its norm.
SKERRY_API SelectedRows scale(const Context& context, const SelectedRows& x, double factor);

// A bool for each stored element, with the same rows. Repeated rows are not added first.
SKERRY_API SelectedRows isnan(const Context& context, const SelectedRows& x);
SKERRY_API SelectedRows isinf(const Context& context, const SelectedRows& x);
SKERRY_API SelectedRows isfinite(const Context& context, const SelectedRows& x);

/// The shape of the values, [n, ...], as an int32 vector on the CPU.
SKERRY_API Tensor shape(const SelectedRows& x);

/// The same in int64.
SKERRY_API Tensor shape64(const SelectedRows& x);

}  // namespace skerry
