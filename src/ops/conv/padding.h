// What a run with a capacity adds. Its sets of sites are padded, and their sizes stay on the
// device.
#pragma once

#include <cstdint>

#include "ops/conv/lattice.h"

namespace skerry::conv {

struct Capacity {
  /// `sets` is the number of sets of sites that the run makes.
  Capacity(const Context& context, int64_t most_sites, int64_t sets);

  Room room(int64_t set) const { return {sites, status.mutable_data<int64_t>() + 1 + set}; }

  int64_t sites;

  /// int64: the first row of the input that lies outside the grid, and then the size of each set.
  /// All start as -1.
  Tensor status;
};

/// Where sites may lie. A shape of zeros has no edge, and gets as much room as keys allow.
Box box_of(const Dims& shape, int64_t batches);

/// The keys of packed `coords` in order, with their rows. A batch index of -1 marks padding.
Sites sort_padded(const Context& context, const Tensor& coords, const Lattice& lattice,
                  const Capacity& capacity);

/// int32: the position of each of `wanted` among `sites`, or -1, as for padding.
Tensor find_padded(const Context& context, const Sites& sites, const Sites& wanted);

/// Sets the padding of packed `features` to zero. If the run has failed, sets all real ones to NaN,
/// so that a graph's results cannot be used by mistake.
void seal(const Context& context, const Tensor& features, const Sites& sites,
          const Capacity& capacity);

}  // namespace skerry::conv
