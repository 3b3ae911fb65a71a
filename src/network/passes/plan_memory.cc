#include "network/passes/plan_memory.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "base/math.h"
#include "network/ops/concat.h"

namespace skerry::nn {
namespace {

class Planner {
 public:
  Planner(const Graph& graph, DType dtype)
      : graph_(graph), plan_{{}, std::vector<std::optional<Slot>>(graph.values.size())} {
    for (const Node& node : graph.nodes) {
      const auto* rows = graph.type_if<RowsType>(node.results[0]);
      if (rows == nullptr || !rows->is_real()) continue;
      const Slot slot{static_cast<int>(plan_.blocks.size()), 0, rows->channels};
      plan_.slots[node.results[0]] = slot;
      plan_.blocks.push_back({rows->on, rows->channels, rows->dtype.value_or(dtype)});
      if (node.as<Concat>() != nullptr) place_latest_parts(node, slot.block);
    }
  }

  MemoryPlan finish() {
    const auto count = static_cast<int>(graph_.nodes.size());
    for (int number = 0; number < count; ++number) {
      for (const ValueId input : graph_.nodes[number].inputs) use(input, number);
      use(graph_.nodes[number].results[0], number);
    }
    for (const GraphOutput& output : graph_.outputs) {
      use(output.value, count);
      if (Block* block = whole_block(output.value)) block->is_result = block->dtype == graph_.dtype;
    }
    for (int number = 0; number < count; ++number) overwrite_an_operand(number);
    return std::move(plan_);
  }

 private:
  int block_number(ValueId value) const {
    return plan_.slots[value].value_or(Slot{-1, 0, 0}).block;
  }

  /// Null unless the value fills a block.
  Block* whole_block(ValueId value) {
    const std::optional<Slot>& slot = plan_.slots[value];
    return slot && plan_.fills_block(*slot) ? &plan_.blocks[slot->block] : nullptr;
  }

  void move(int from, int to, int64_t column) {
    for (std::optional<Slot>& slot : plan_.slots) {
      if (slot && slot->block == from) slot = {to, slot->column + column, slot->channels};
    }
  }

  /// The parts that are made last, one after another, are written in their places. An earlier one
  /// is copied, since the wide block would otherwise be alive through all that comes between, such
  /// as the depths of a U-Net. So is one that a later part reads, so that no step shares a block
  /// with its input.
  void place_latest_parts(const Node& node, int block) {
    std::set<ValueId> read;
    for (int number = graph_.values[std::ranges::max(node.inputs)].node; number >= 0; --number) {
      const Node& maker = graph_.nodes[number];
      const ValueId value = maker.results[0];
      if (!graph_.is<RowsType>(value)) continue;
      const auto place = std::ranges::find(node.inputs, value);
      const Block* own = whole_block(value);
      if (place == node.inputs.end() || read.contains(value) || own == nullptr ||
          own->dtype != plan_.blocks[block].dtype) {
        return;
      }
      int64_t column = 0;
      for (auto part = node.inputs.begin(); part != place; ++part)
        column += graph_.type_if<RowsType>(*part)->channels;
      move(block_number(value), block, column);
      read.insert(maker.inputs.begin(), maker.inputs.end());
    }
  }

  void use(ValueId value, int number) {
    if (block_number(value) < 0) return;
    Block& block = plan_.blocks[block_number(value)];
    block.first = std::min(block.first, number);
    block.last = number;
  }

  void overwrite_an_operand(int number) {
    const Node& node = graph_.nodes[number];
    Block* const fresh = whole_block(node.results[0]);
    for (size_t operand = 0; fresh != nullptr && operand < node.inputs.size(); ++operand) {
      Block* const dying = whole_block(node.inputs[operand]);
      const int reused = block_number(node.inputs[operand]);
      const auto is_in_it = [&](ValueId input) { return block_number(input) == reused; };
      if (dying == nullptr || !node.op->may_overwrite(operand) || dying->last != number ||
          dying->width != fresh->width || dying->dtype != fresh->dtype ||
          std::ranges::count_if(node.inputs, is_in_it) > 1) {
        continue;
      }
      dying->last = fresh->last;
      dying->is_result = fresh->is_result;
      *fresh = {fresh->on, fresh->width, fresh->dtype};
      return move(block_number(node.results[0]), reused, 0);
    }
  }

  const Graph& graph_;
  MemoryPlan plan_;
};

}  // namespace

MemoryPlan plan_memory(const Graph& graph, DType dtype) { return Planner(graph, dtype).finish(); }

// The largest first, each in the lowest gap that is free for its whole life.
Placement place_blocks(const std::vector<Block>& blocks, const std::vector<int64_t>& sizes) {
  std::vector<int> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int block) { return sizes[block]; });
  Placement plan{std::vector<int64_t>(blocks.size())};
  std::multimap<int64_t, int> placed;
  for (const int block : order) {
    if (sizes[block] == 0) break;
    int64_t start = 0;
    for (const auto& [offset, other] : placed) {
      if (blocks[other].last < blocks[block].first || blocks[block].last < blocks[other].first)
        continue;
      if (offset - start >= sizes[block]) break;
      start = std::max(start, round_up(offset + sizes[other], kAlignment));
    }
    plan.offsets[block] = start;
    plan.bytes = std::max(plan.bytes, start + sizes[block]);
    placed.emplace(start, block);
  }
  return plan;
}

}  // namespace skerry::nn
