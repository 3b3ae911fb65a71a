// The distinct sites among several sets, once each is moved onto one grid.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "ops/conv/sites.h"

namespace skerry::conv {

/// What a `Room` counts if a site missed the grid. It is past any capacity.
inline constexpr int64_t kSiteMissedGrid = INT64_MAX;

/// On axis a of the grid, a site lands on (site[axes[a]] - origin[a]) / stride[a] × scale.
struct MovedSites {
  Tensor coords;  ///< Packed.
  Dims axes;
  Dims origin;
  Dims stride;
  int64_t scale;
};

struct MergedSites {
  Sites sites;
  Tensor index;  ///< int32 [rows of all parts, 1]: each row's site, or -1 for padding.
};

/// Waits, and throws `IndexError` if a site misses `batches` × `grid`. With `room` it does neither,
/// and a batch index of -1 marks padding. `is_in_order` promises that the moved sites ascend.
MergedSites merge_sites(std::string_view op, const Context& context,
                        std::span<const MovedSites> parts, const Grid& grid, int64_t batches,
                        bool is_in_order, const Room& room);

}  // namespace skerry::conv
