// When each block of a program is alive, and where it lies.
#include <algorithm>
#include <map>
#include <numeric>

#include "base/math.h"
#include "nn/program.h"

namespace skerry::nn {
namespace {

/// Whether each element of an input is read just before its twin is written, and never again.
bool can_overwrite(const Program& program, const Instruction& instruction, size_t input) {
  const auto& inputs = instruction.inputs;
  const int block = program.slots[inputs[input]].block;
  if (inputs.size() == 2 && program.slots[inputs[1 - input]].block == block) return false;
  if (instruction.kind == Instruction::Kind::kProduct) return input == 1;
  return instruction.kind == Instruction::Kind::kMap &&
         !(input == 0 ? instruction.x_columns : instruction.y_columns);
}

void overwrite_an_input(Program& program, int number) {
  const Instruction& instruction = program.instructions[number];
  if (!program.fills_block(instruction.out)) return;
  Slot& out = program.slots[instruction.out];
  Block& fresh = program.blocks[out.block];
  for (size_t input = 0; input < instruction.inputs.size(); ++input) {
    const int reused = program.slots[instruction.inputs[input]].block;
    Block& dying = program.blocks[reused];
    if (dying.last != number || dying.width != fresh.width || dying.dtype != fresh.dtype ||
        !program.fills_block(instruction.inputs[input]) ||
        !can_overwrite(program, instruction, input)) {
      continue;
    }
    dying.last = fresh.last;
    dying.is_result = fresh.is_result;
    fresh = {fresh.sites, fresh.width, fresh.dtype};
    const int replaced = out.block;
    for (Slot& slot : program.slots) {
      if (slot.block == replaced) slot.block = reused;
    }
    return;
  }
}

}  // namespace

void plan_lifetimes(Program& program) {
  const auto use = [&](int slot, int number) {
    Block& block = program.blocks[program.slots[slot].block];
    block.first = std::min(block.first, number);
    block.last = number;
  };
  const auto count = static_cast<int>(program.instructions.size());
  for (int number = 0; number < count; ++number) {
    for (const int slot : program.instructions[number].inputs) use(slot, number);
    use(program.instructions[number].out, number);
  }
  for (const int slot : program.outputs) use(slot, count);
  for (int number = 0; number < count; ++number) overwrite_an_input(program, number);
}

// The largest first, each in the lowest gap that is free for its whole life.
ArenaPlan plan_arena(const std::vector<Block>& blocks, const std::vector<int64_t>& sizes) {
  std::vector<int> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int block) { return sizes[block]; });
  ArenaPlan plan{std::vector<int64_t>(blocks.size())};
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
