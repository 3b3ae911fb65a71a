// Sums by row number: the step that all row-sparse gradients share.
#pragma once

#include <cstdint>
#include <string_view>

#include "ops/rows/jobs.h"
#include "skerry/rows/selected_rows.h"
#include "skerry/runtime/buffer.h"

namespace skerry::rows {

/// Throws `IndexError` unless all the packed `ids` are in [0, limit). Returns whether they are
/// distinct and ascending. It waits for the stream.
bool check_range(std::string_view op, const Context& context, std::string_view name,
                 const Tensor& ids, int64_t limit);

/// One of `ids`, for an error's message. It waits for the stream.
int64_t read_index(const Context& context, const Tensor& ids, uint64_t position);

/// For each row of a table, its place among the distinct `rows`, or -1.
Tensor places_of_rows(std::string_view op, const Context& context, const Tensor& rows,
                      int64_t height);

/// Queues the sum of each segment of `terms`.
void sum_segments(std::string_view op, const Context& context, const Terms& terms,
                  const Segments& segments, const SumOutput& output);

/// The entries of a list, sorted into a group for each row of a table that they name.
class Groups {
 public:
  /// `ids` are packed and in range. Those equal to `skipped` join no group. Waits for the stream.
  Groups(std::string_view op, const Context& context, const Tensor& ids, int64_t height,
         int64_t skipped = -1);

  /// The sum, or the mean, of each group's `terms`, in rows of `row_shape`. Without `terms.rows`,
  /// entry k is row k of the source.
  SelectedRows sum(const Terms& terms, const Dims& row_shape, DType dtype, bool mean = false) const;

  /// The same into the rows of a zeroed table.
  void sum_into(const Terms& terms, const Tensor& table) const;

 private:
  void sum_in_order(Terms terms, const SumOutput& output) const;

  std::string_view op_;
  const Context& context_;
  int64_t height_;
  Tensor rows_;
  Buffer<int32_t> order_;
  Buffer<int32_t> starts_;
};

}  // namespace skerry::rows
