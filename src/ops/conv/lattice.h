// Keys for sites on a grid that has no edge: their row-major places in a box around them.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "ops/conv/sites.h"
#include "ops/primitives.h"
#include "skerry/conv/sites.h"

namespace skerry::conv {

inline constexpr int kMaxColumns = kMaxListedAxes + 1;

/// A number for the batch, and one for each axis.
struct PerColumn {
  /// Throws unless there is one value, or one for each axis, from `least` to `kMaxRows`.
  static PerColumn checked(std::string_view op, std::string_view name, const Dims& values,
                           int columns, int64_t least, int64_t batch = 1);

  SKERRY_HOST_DEVICE int64_t operator[](int column) const { return at[column]; }

  int64_t at[kMaxColumns];
};

/// Inclusive bounds, wide enough that no scale or offset overflows them.
struct Box {
  /// Waits. The box of no sites is the origin.
  static Box around(const Context& context, const Tensor& coords);

  Box scaled(const PerColumn& scale) const;

  /// Holds each of its sites plus each of the offsets, which is checked as `kMaxKernelVolume` says.
  Box spread(std::string_view op, const std::vector<Dims>& offsets) const;

  Box joined(const Box& other) const;

  int columns = 0;
  __int128_t low[kMaxColumns] = {};
  __int128_t high[kMaxColumns] = {};
};

struct Lattice {
  /// Throws if the box is too large.
  static Lattice of(std::string_view op, const Box& box);

  /// As one long axis.
  Grid grid() const { return {1, {volume}, volume}; }

  /// `kNone` outside the box.
  template <class Coordinate>
  SKERRY_HOST_DEVICE uint64_t key_of(Coordinate coordinate) const {
    uint64_t key = 0;
    bool is_inside = true;
    for (int column = 0; column < columns; ++column) {
      const uint64_t place = static_cast<uint64_t>(coordinate(column)) - low[column];
      is_inside &= place < size[column];
      key = key * size[column] + place;
    }
    return is_inside ? key : kNone;
  }

  /// What a step by `offset` adds to a key.
  int64_t distance(const Dims& offset) const;

  int columns;
  uint64_t low[kMaxColumns];
  uint64_t size[kMaxColumns];
  int64_t volume;
};

/// Checks the dtype, shape and device, and returns the coordinates packed.
Tensor free_coords(std::string_view op, const Context& context, std::string_view name,
                   const Tensor& coords);

/// `coords` × `scale` lie in the lattice. Waits.
Sites sort_on(const Context& context, const Lattice& lattice, const Tensor& coords,
              const PerColumn& scale);
Sites sort_on(const Context& context, const Lattice& lattice, const Tensor& coords);

/// The same without a wait, for `coords` that are in order and end in padding, which is all -1.
Sites padded_on(const Context& context, const Lattice& lattice, const Tensor& coords,
                const PerColumn& scale);
Sites padded_on(const Context& context, const Lattice& lattice, const Tensor& coords);

/// int64 [values]. They travel as kernels' arguments, which need no wait and which a graph keeps.
Tensor upload_in_launches(const Context& context, const Dims& values);

struct Derived {
  Tensor coords;
  Box box;
};

/// The work of `derive_sites`, for packed `coords` that lie in `box`. Waits, unless there is
/// `room`.
Derived derive(const Context& context, const Tensor& coords, const Box& box, const SiteRule& rule,
               const Room& room = {});

/// The coordinates of the sites by position.
Tensor coords_on(const Context& context, const Lattice& lattice, const Sites& sites, DType dtype);

}  // namespace skerry::conv
