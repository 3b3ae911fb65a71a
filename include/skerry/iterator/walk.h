// The iterator's plan: several strided arrays of one shape, reduced to as few axes as can be.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "skerry/base/api.h"
#include "skerry/base/dims.h"
#include "skerry/base/dtype.h"

namespace skerry::detail {

/// The output, which is operand 0, and the inputs.
inline constexpr int kMaxOperands = 5;

struct WalkAxis {
  int64_t extent;
  int64_t strides[kMaxOperands];  ///< In bytes.
};

/// It is an argument of CUDA kernels, so it owns nothing and stays under 4 KiB.
struct Walk {
  /// Reads `index` as a position in axes [first, last), and adds the first `kCount` operands'
  /// offsets there to `offsets`. Returns the part of `index` that those axes cannot hold.
  template <int kCount>
  SKERRY_HOST_DEVICE int64_t locate(int first, int last, int64_t index,
                                    int64_t (&offsets)[kCount]) const {
    for (int axis = first; axis < last && index > 0; ++axis) {
      const int64_t rest = index / axes[axis].extent;
      const int64_t position = index - rest * axes[axis].extent;
      for (int k = 0; k < kCount; ++k) offsets[k] += position * axes[axis].strides[k];
      index = rest;
    }
    return index;
  }

  /// The number of positions in axes [first, last).
  int64_t count(int first, int last) const {
    int64_t product = 1;
    for (int axis = first; axis < last; ++axis) product *= axes[axis].extent;
    return product;
  }

  std::byte* data[kMaxOperands] = {};  ///< Null for an input that is a number.
  int rank = 0;
  bool crossed = false;     ///< Some operand lies along axis 1, and is best taken in tiles.
  WalkAxis axes[kMaxRank];  ///< Innermost first. There are at least two.
};

/// The type in which an element is computed with.
template <class T>
using Wide =
    std::conditional_t<std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>, float, T>;

/// `dtype_of`, open to other types with the layout of a dtype.
template <class T>
inline constexpr DType kElementType = dtype_of<T>();

}  // namespace skerry::detail
