// The memory of one run's features.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "network/passes/plan_memory.h"
#include "network/run/frame.h"
#include "skerry/base/function.h"

namespace skerry::nn {

/// All blocks whose sizes are known are placed together, when the first of them is written. For
/// most networks that is once. Blocks on sites that depend on features follow when those are there.
class Arena {
 public:
  /// `level_of` gives null for sites that are still to come.
  Arena(const Context& caller, const Context& scratch, const MemoryPlan& plan,
        FunctionRef<const Level*(ValueId)> level_of);

  Tensor features(const Slot& slot);
  std::optional<conv::Overflow> overflow(const Slot& slot);

  /// Whether the block was taken from the caller's allocator, in the caller's order of rows.
  bool is_handed_over(int block) const;

  /// Frees what no later node needs.
  void after_node(int node);

 private:
  struct Stretch {
    Buffer<std::byte> bytes;
    int last;
  };

  void place_known_blocks();

  const Context& caller_;
  const Context& scratch_;
  const MemoryPlan& plan_;
  FunctionRef<const Level*(ValueId)> level_of_;
  std::vector<Stretch> stretches_;
  std::vector<std::optional<Tensor>> blocks_;
  std::vector<std::pair<int, conv::Overflow>> overflows_;  // Of the blocks that are alive.
};

}  // namespace skerry::nn
