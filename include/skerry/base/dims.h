// Shapes, strides and other lists with one integer per axis.
#pragma once

#include <cstdint>
#include <vector>

namespace skerry {

using Dims = std::vector<int64_t>;

/// The most axes that a tensor may have.
inline constexpr int kMaxRank = 64;

}  // namespace skerry
