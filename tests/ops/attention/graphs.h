// Patterns for the tests, each with the plain list of its entries.
#pragma once

#include <cstdint>
#include <vector>

#include "reference/attention.h"
#include "skerry/attention/pattern.h"
#include "support/devices.h"
#include "support/values.h"

namespace skerry::testing {

struct Graph {
  /// Slice s uses member `members[s]`.
  reference::EdgeLists for_slices(const Dims& members) const;
  reference::EdgeLists shared_by(int64_t slices) const { return for_slices(Dims(slices, 0)); }

  Pattern pattern;
  Dims rows;  ///< [members, nnz], as is the next.
  Dims columns;
};

class GraphTest : public OnDevice {
 protected:
  /// The emulator is slow, so a GPU gets fewer and smaller cases.
  bool is_small() const { return device != cpu(); }

  Graph from_edges(const Dims& rows, const Dims& columns, const Dims& shape,
                   const Dims& batch = {}) const;

  /// Uniform, so with repeats, and all on the gather engine.
  Graph scattered(int64_t rows, int64_t columns, int64_t nnz, const Dims& batch = {});

  /// A band with holes, for the tiles, among scattered and repeated entries, all shuffled. Row 1
  /// and column 2 are empty. With `hubs`, row 5 and column 7 are split on this device.
  Graph mixed(bool hubs = false, const Dims& batch = {});

  /// Any pattern, with the entries that it reports.
  Graph listed(const Pattern& pattern) const;

  Random random{11};
};

/// Expects `run` to give the same bits with 1, 2 and 3 threads, or twice on a GPU.
std::vector<Tensor> repeatably(const Device& device,
                               const std::function<std::vector<Tensor>()>& run);

}  // namespace skerry::testing
