// Sites that come from a mask, or from points. All arguments are packed.
#pragma once

#include <cstdint>
#include <string_view>

#include "ops/conv/sites.h"

namespace skerry::conv {

/// int32 [kept, 1]: the rows where bool `mask` is true, ascending. Waits, unless `padded` is given.
/// Its padding is then left out, and the result has a row for each of the mask's, with -1 at its
/// end.
Tensor kept_rows(const Context& context, const Tensor& mask, const Sites* padded, const Room& room);

/// The sites at those rows.
Sites sites_at(const Context& context, const Sites& sites, const Tensor& rows);

/// Writes -1 to all coordinates of the sites whose row is -1.
void mark_padding(const Context& context, const Tensor& rows, const Tensor& coords);

/// For each of `rows`, its place when they are put in the order of `order[row]`, or without an
/// order of the rows themselves. Those are distinct and below `limit`. A row of -1 keeps its own
/// place.
Buffer<int32_t> rank_rows(const Context& context, const Tensor& rows, const int32_t* order,
                          int64_t limit);

/// int32 like float64 `points`: the batch index rounded, and each coordinate rounded down to a
/// multiple of its stride. Throws if one is not finite or does not fit. Waits.
Tensor cells_of(std::string_view op, const Context& context, const Tensor& points,
                const Dims& stride);

/// The first row of int32 or int64 `indices` that is not from 0 up to `limit`, or -1. Waits.
int64_t first_out_of_range(const Context& context, const Tensor& indices, int64_t limit);

}  // namespace skerry::conv
