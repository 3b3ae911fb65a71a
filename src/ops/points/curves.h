// The order of sites along a space-filling curve.
#pragma once

#include <array>
#include <string_view>

#include "skerry/points.h"

namespace skerry::points {

/// In the order of their enum.
inline constexpr auto kCurveNames =
    std::to_array<std::string_view>({"z", "z-trans", "hilbert", "hilbert-trans"});

/// The default of `serialize`, for packed coordinates. Waits.
int64_t curve_depth(const Context& context, const Tensor& coords);

/// int32 [N, 1]: the rows of packed [N, 4] `coords`, by batch item and then along the curve.
Tensor curve_order(std::string_view op, const Context& context, const Tensor& coords, Curve curve,
                   int64_t depth);

}  // namespace skerry::points
