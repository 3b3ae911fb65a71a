// Cuts a survey's voxels into tiles. All keep the coordinates of one grid, so each level's cells
// lie as they do in a run over everything.
#pragma once

#include <cstdint>

#include "skerry/base/dims.h"
#include "skerry/base/function.h"
#include "skerry/runtime/buffer.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry::scan {

struct Tile {
  Buffer<int32_t> voxels;  ///< Its own and those of its margin, ascending.
  Buffer<int32_t> own;     ///< Places in that list.
};

/// Each row of `coords`, which is packed int32 [voxels, 4], is the own of one tile. A tile has
/// about `size` voxels, with all that are within `reach` of its own.
void for_each_tile(const Context& context, const Tensor& coords, const Dims& reach, int64_t size,
                   FunctionRef<void(const Tile&)> visit);

}  // namespace skerry::scan
