// Where the features of a graph lie, and when each place is in use.
#pragma once

#include <climits>
#include <optional>
#include <vector>

#include "network/graph/graph.h"

namespace skerry::nn {

/// A matrix with a row for each site or entry of a value.
struct Block {
  ValueId on;
  int64_t width;
  DType dtype;
  int first = INT_MAX;     ///< The nodes that use it. Without any, it takes no memory.
  int last = -1;           ///< Past them all if an output reads it.
  bool is_result = false;  ///< Whether it can be handed to the caller.
};

/// Some columns of a block.
struct Slot {
  int block;
  int64_t column;
  int64_t channels;
};

struct MemoryPlan {
  bool fills_block(const Slot& slot) const { return slot.channels == blocks[slot.block].width; }

  std::vector<Block> blocks;
  std::vector<std::optional<Slot>> slots;  ///< For each value. Only features have one.
};

/// Features have `dtype`, unless they are codes. A step overwrites an operand that dies with it.
MemoryPlan plan_memory(const Graph& graph, DType dtype);

struct Placement {
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

/// Blocks that are alive at the same time get separate places. `sizes` are their bytes.
Placement place_blocks(const std::vector<Block>& blocks, const std::vector<int64_t>& sizes);

}  // namespace skerry::nn
