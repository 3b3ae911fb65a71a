// What a run with a capacity adds. Its sets of sites are padded, and their sizes stay on the
// device.
#pragma once

#include <cstdint>

#include "ops/conv/lattice.h"

namespace skerry::nn {

/// The status of a run is int64 [sets of sites]: the first row of the input that lies outside the
/// grid, or -1, and then the size of each later set.
struct Capacity {
  conv::Room room(int set) const { return {sites, status.mutable_data<int64_t>() + set}; }

  int64_t sites;
  Tensor status;
};

/// Where sites may lie. A shape of zeros has no edge, and gets as much room as keys allow.
conv::Box box_of(const Dims& shape, int64_t batches);

/// The keys of packed `coords` in order, with their rows. A batch index of -1 marks padding.
conv::Sites sort_padded(const Context& context, const Tensor& coords, const conv::Lattice& lattice,
                        const Capacity& capacity);

/// int32: the position of each of `wanted` among `sites`, or `absent`, as for padding.
Tensor find_padded(const Context& context, const conv::Sites& sites, const conv::Sites& wanted,
                   int32_t absent);

/// Sets the padding of packed `features` to zero. If the run has failed, sets all of them to NaN,
/// so that a graph's results cannot be used by mistake.
void seal(const Context& context, const Tensor& features, const conv::Sites& sites,
          const Capacity& capacity);

}  // namespace skerry::nn
