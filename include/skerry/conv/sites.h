// Sites on a grid that has no edge. `coords` is int32 or int64 [sites, 1 + axes], batch first, and
// may be negative. The box around the sites of a call must have fewer than 2^62 cells. Each call
// waits for the context's stream.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "skerry/base/api.h"
#include "skerry/conv/rulebook.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry {

struct UniqueSites {
  Tensor rows;     ///< int32 [distinct sites]: the lowest-numbered row of each.
  Tensor inverse;  ///< int32 [sites]: each row's place in `rows`.
};

/// The distinct sites in the order of their first rows, or else in ascending order.
SKERRY_API UniqueSites unique_sites(const Context& context, const Tensor& coords,
                                    bool ascending = false);

/// int32 [queries]: the lowest-numbered row of `coords` that equals each query, or -1.
SKERRY_API Tensor find_sites(const Context& context, const Tensor& coords, const Tensor& queries);

enum class Rounding : uint8_t {
  kDown,
  kTowardZero,
  kExact,  ///< Leaves out what would need rounding.
};

/// A site s gives s × scale + offset for each offset. Those within the bounds are rounded to
/// multiples of `cell`. Each list has one entry, or one for each axis.
struct SiteRule {
  auto operator<=>(const SiteRule&) const = default;

  Dims scale = {1};
  std::vector<Dims> offsets = {};  ///< None stands for one of zero.
  Dims cell = {1};
  Rounding rounding = Rounding::kDown;
  bool in_cells = false;  ///< Whether the result is then divided by `cell`.

  // Inclusive, or empty. A relative bound counts from the lowest, or the highest, of s × scale.
  Dims lowest = {};
  Dims highest = {};
  bool lowest_is_relative = false;
  bool highest_is_relative = false;
};

/// The distinct results of the rule, ascending, in the dtype of `coords`.
SKERRY_API Tensor derive_sites(const Context& context, const Tensor& coords, const SiteRule& rule);

/// Both are [points, 2^axes]. The last axis varies fastest, and the lower corner comes first.
struct Corners {
  Tensor rows;     ///< int32: the site at each corner of a point's cell, or -1.
  Tensor weights;  ///< Those of multilinear interpolation, or 0 where there is no site.
};

/// `points` is float32 or float64 [points, 1 + axes], batch first. The corners are at multiples of
/// `cell`. A point that is not finite has none.
SKERRY_API Corners find_corners(const Context& context, const Tensor& coords, const Tensor& points,
                                const PerAxis& cell = 1);

}  // namespace skerry
