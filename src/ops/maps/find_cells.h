// The maps that sites, windows and unions give. These wait, unless their input is padded.
#pragma once

#include <array>
#include <span>

#include "ops/maps/cells.h"
#include "ops/maps/window.h"

namespace skerry::maps {

/// How a map looks at a grid of sites: two axes are its own, and the others are its depth.
struct Projection {
  int64_t depth() const { return grid.volume / grid.size[down] / grid.size[across]; }

  /// A site's cell among those of all batch items.
  SKERRY_HOST_DEVICE int64_t cell_of(uint64_t key, int64_t& layer) const {
    int64_t site[kMaxSpatialAxes + 1];
    grid.site_of(key, site);
    layer = 0;
    for (int axis = 0; axis < grid.ndim; ++axis) {
      if (axis != down && axis != across) layer = layer * grid.size[axis] + site[axis + 1];
    }
    return (site[0] * grid.size[down] + site[down + 1]) * grid.size[across] + site[across + 1];
  }

  conv::Grid grid;
  int down;
  int across;
};

/// The batch size is that of the sites, or more.
Cells cells_of(const Context& context, const conv::Sites& sites, const Projection& projection,
               int64_t batch_size);

Cells cells_through(const Context& context, const Cells& from, const Window& window);

/// They have one shape.
Cells union_of(const Context& context, std::span<const Cells* const> maps);

}  // namespace skerry::maps
