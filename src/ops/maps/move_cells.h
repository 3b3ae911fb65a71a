// Features onto a map, and off it. Matrices have dense rows, and the work is queued.
#pragma once

#include "ops/maps/find_cells.h"

namespace skerry::maps {

/// Channel c of a site becomes channel c × depth + layer of its cell, and all else 0. The rows of
/// `features` are in the order of the sites, and the first of repeated ones counts.
void write_to_map(const Context& context, const Tensor& features, const conv::Sites& sites,
                  const Projection& projection, const Cells& cells, const Tensor& out);

/// The map's row at each of `wanted`: the sites of another map if `is_map`, or else plain ones.
/// Padding gets -1.
Buffer<int32_t> rows_at(const Context& context, const Cells& cells, const conv::Sites& wanted,
                        bool is_map);

/// The same among sites on one grid, with -1 where there is none.
Buffer<int32_t> rows_at(const Context& context, const conv::Sites& sites,
                        const conv::Sites& wanted);

}  // namespace skerry::maps
