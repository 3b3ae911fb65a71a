// The checked sizes of a convolution, and the 64-bit keys of sites.
#pragma once

#include <cstdint>
#include <string_view>

#include "skerry/base/api.h"
#include "skerry/base/dims.h"
#include "skerry/conv/rulebook.h"

namespace skerry::conv {

/// A spatial shape in a form that kernels take by value. A site's key is its row-major index in
/// [batch, *shape], so keys sort as coordinates do.
struct Grid {
  /// Throws unless `shape` is within the limits.
  static Grid checked(std::string_view op, const Dims& shape);

  Dims shape() const { return {size, size + ndim}; }

  /// The largest batch index whose keys stay under 2^63 - 1.
  int64_t last_batch() const { return INT64_MAX / volume - 1; }

  /// `site` is the batch, then the spatial coordinates.
  template <class Index>
  SKERRY_HOST_DEVICE uint64_t key_of(const Index* site) const {
    uint64_t key = site[0];
    for (int axis = 0; axis < ndim; ++axis) key = key * size[axis] + site[axis + 1];
    return key;
  }

  template <class Index>
  SKERRY_HOST_DEVICE void site_of(uint64_t key, Index* site) const {
    for (int axis = ndim; axis-- > 0;) {
      site[axis + 1] = static_cast<Index>(key % size[axis]);
      key /= size[axis];
    }
    site[0] = static_cast<Index>(key);
  }

  int ndim;
  int64_t size[kMaxSpatialAxes];
  int64_t volume;
};

enum class Kind : uint8_t { kSubmanifold, kRegular, kTransposed };

/// A window slides over the fine grid, with one position for each cell of the coarse grid: at
/// offset q, coarse cell c meets fine cell c × stride - padding + q × dilation. The input is the
/// fine side, except in a transposed convolution.
struct Geometry {
  static Geometry submanifold(std::string_view op, const Dims& shape, const PerAxis& kernel_size,
                              const PerAxis& dilation);
  static Geometry regular(std::string_view op, const Dims& shape, const PerAxis& kernel_size,
                          const PerAxis& stride, const PerAxis& padding, const PerAxis& dilation);
  static Geometry transposed(std::string_view op, const Dims& shape, const PerAxis& kernel_size,
                             const PerAxis& stride, const PerAxis& padding, const PerAxis& dilation,
                             const PerAxis& output_padding);

  SKERRY_HOST_DEVICE const Grid& in() const { return kind == Kind::kTransposed ? coarse : fine; }
  SKERRY_HOST_DEVICE const Grid& out() const { return kind == Kind::kTransposed ? fine : coarse; }

  /// The fine coordinate that `position` meets at `tap`. It wraps, so one unsigned comparison with
  /// the fine size tells whether it is in range.
  SKERRY_HOST_DEVICE uint64_t reach(int axis, uint64_t position, uint64_t tap) const {
    return position * stride[axis] - padding[axis] + tap * dilation[axis];
  }

  Kind kind;
  Grid fine;
  Grid coarse;
  int64_t kernel[kMaxSpatialAxes];
  int64_t stride[kMaxSpatialAxes];
  int64_t padding[kMaxSpatialAxes];
  int64_t dilation[kMaxSpatialAxes];
  int volume;  ///< Of the kernel.

  /// For a window with gaps, on one axis: the tap of each offset, in the device's memory.
  const int64_t* taps;
};

}  // namespace skerry::conv
