#include "network/run/arena.h"

#include <algorithm>
#include <utility>

namespace skerry::nn {

Arena::Arena(const Context& caller, const Context& scratch, const MemoryPlan& plan,
             FunctionRef<const Level*(ValueId)> level_of)
    : caller_(caller),
      scratch_(scratch),
      plan_(plan),
      level_of_(level_of),
      blocks_(plan.blocks.size()) {}

bool Arena::is_handed_over(int block) const {
  return plan_.blocks[block].is_result && level_of_(plan_.blocks[block].on)->order == nullptr;
}

void Arena::place_known_blocks() {
  // Kernels read codes a whole vector at a time, and the weights there are zero.
  constexpr int64_t kSlack = kAlignment;
  std::vector<int64_t> sizes(blocks_.size());
  int last = 0;
  for (int i = 0; i < std::ssize(sizes); ++i) {
    const Block& block = plan_.blocks[i];
    const Level* level = level_of_(block.on);
    if (block.last < 0 || blocks_[i] || level == nullptr) continue;
    if (is_handed_over(i)) {
      blocks_[i] = Tensor::empty(caller_, {level->rows, block.width}, block.dtype);
    } else {
      sizes[i] = level->rows * block.width * itemsize(block.dtype) + kSlack;
      last = std::max(last, block.last);
    }
  }
  const Placement placement = place_blocks(plan_.blocks, sizes);
  stretches_.push_back({Buffer<std::byte>(scratch_, placement.bytes), last});
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] == 0) continue;
    const Block& block = plan_.blocks[i];
    blocks_[i] = Tensor::wrap({.data = stretches_.back().bytes.data() + placement.offsets[i],
                               .dtype = block.dtype,
                               .shape = {level_of_(block.on)->rows, block.width},
                               .stream = scratch_.stream()});
  }
}

Tensor Arena::features(const Slot& slot) {
  if (!blocks_[slot.block]) place_known_blocks();
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): its sites came before it.
  const Tensor& block = *blocks_[slot.block];
  return plan_.fills_block(slot) ? block
                                 : block.slice(1, {slot.column, slot.column + slot.channels});
}

std::optional<conv::Overflow> Arena::overflow(const Slot& slot) {
  const Block& block = plan_.blocks[slot.block];
  if (block.dtype != DType::kInt8 && block.dtype != DType::kUInt8) return {};
  auto found = std::ranges::find(overflows_, slot.block, &std::pair<int, conv::Overflow>::first);
  if (found == overflows_.end())
    found =
        overflows_.insert(found, {slot.block, {scratch_, level_of_(block.on)->rows, block.width}});
  return found->second.columns(slot.column, slot.channels);
}

void Arena::after_node(int node) {
  std::erase_if(overflows_,
                [&](const auto& entry) { return plan_.blocks[entry.first].last <= node; });
  std::erase_if(stretches_, [&](const Stretch& stretch) { return stretch.last <= node; });
}

}  // namespace skerry::nn
