// Points grouped by their cells, and the choice of the cells that become voxels.
#pragma once

#include <cstdint>

#include "skerry/base/api.h"
#include "skerry/runtime/buffer.h"
#include "skerry/runtime/context.h"

namespace skerry::scan {

/// `Groups` for kernels.
struct GroupView {
  /// Where a voxel's points lie in `points`.
  SKERRY_HOST_DEVICE int32_t begin(int64_t voxel) const { return starts[cell(voxel)]; }
  SKERRY_HOST_DEVICE int32_t size(int64_t voxel) const {
    const int64_t own = cell(voxel);
    return (own + 1 < cell_count ? starts[own + 1] : point_count) - starts[own];
  }

  SKERRY_HOST_DEVICE int64_t cell(int64_t voxel) const {
    return chosen != nullptr ? chosen[voxel] : voxel;
  }

  const int32_t* points;
  const int32_t* starts;
  const int32_t* chosen;
  int32_t cell_count;
  int32_t point_count;
};

class Groups {
 public:
  /// `keys` has the cell of each of `points`, which ascend. `placed` of them are below `volume`,
  /// and the others are `kNone`. Every cell becomes a voxel, in the order of the keys. Waits.
  Groups(const Context& context, Buffer<uint64_t> keys, Buffer<int32_t> points, int64_t placed,
         int64_t volume);

  /// Keeps the `most` voxels whose first points come first, in that order or else as they are.
  /// The points must be 0, 1, 2 and so on. Waits.
  void keep_first(const Context& context, int64_t most, bool by_arrival);

  int64_t voxels() const { return chosen_.size() > 0 ? chosen_.size() : starts_.size(); }
  GroupView view() const;

 private:
  Buffer<int32_t> points_;  // By cell, and within a cell by arrival.
  Buffer<int32_t> starts_;  // Of each cell.
  Buffer<int32_t> chosen_;  // Each voxel's cell, unless all are voxels.
  int64_t placed_;
};

}  // namespace skerry::scan
