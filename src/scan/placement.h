// Where the grid of a network without bounds lies for one scan.
#pragma once

#include <array>
#include <string_view>

#include "skerry/base/dims.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry::scan {

/// All are in cells, along x, y and z.
struct Placement {
  std::array<double, 3> origin{};
  std::array<double, 3> size{};
};

/// A grid around the points, with room for `margin`, that starts at a multiple of `stride`. It
/// leaves out strays: points so far from most that no grid could hold both. `points` has dense
/// rows.
Placement place_grid(std::string_view op, const Context& context, const Tensor& points,
                     const std::array<double, 3>& voxel_size, const Dims& margin,
                     const Dims& stride);

}  // namespace skerry::scan
