// A graph as it is run: fused instructions, the rulebooks that they share, and their memory.
#pragma once

#include <climits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "nn/graph.h"
#include "nn/tensor_store.h"

namespace skerry::nn {

/// A matrix with a row for each site of a set.
struct Block {
  int sites;
  int64_t width;
  DType dtype;
  int first = INT_MAX;     ///< The instructions that use it. Without any, it takes no memory.
  int last = -1;           ///< Past them all if an output reads it.
  bool is_result = false;  ///< Whether it can be handed to the caller.
};

/// Some columns of a block.
struct Slot {
  int block;
  int64_t column;
  int64_t channels;
};

/// What a `MapJob` does, or a product after its sums. The tensors have the sums' dtype.
struct Stages {
  std::optional<Tensor> affine = {};  ///< [2, channels]: the scales, then the shifts.
  Function function = Function::kIdentity;
  double a = 0;
  double b = 0;
  bool relu = false;
  std::optional<Tensor> y_scale = {};
  std::optional<Tensor> out_factor = {};
};

struct Instruction {
  enum class Kind : uint8_t {
    kInput,
    kMap,
    kProduct,
    kChannelSum,
    kMaxPool,
    kGlobalPool,
    kBroadcast,
    kGrouped,
    kSparseAdd
  };

  Kind kind;
  int step;        ///< The first of those that it stands for.
  std::string op;  ///< Their ops, for the profile.
  std::vector<int> inputs =
      {};  ///< Slots. The second of a product or a channel sum is its residual.
  int out = -1;
  int rule = -1;
  std::shared_ptr<const conv::Packed> weight = {};
  std::optional<Tensor> factors = {};  ///< A depthwise weight, as [offsets, channels].
  Stages stages = {};
  std::optional<Stages> tail = {};  ///< Done in place on a product's result, while it is in cache.
  std::optional<Tensor> x_columns = {};  ///< int32: those that a map takes from each input.
  std::optional<Tensor> y_columns = {};
};

/// A rulebook.
struct Rule {
  int from;  ///< Sets of sites.
  int to;
  Window window;
  int undoes = -1;  ///< The rule of which this is the inverse.
  int last = -1;    ///< The last instruction that needs it.
};

struct Program {
  const Block& block_of(int slot) const { return blocks[slots[slot].block]; }
  bool fills_block(int slot) const { return slots[slot].channels == block_of(slot).width; }

  DType sum_dtype;
  std::vector<Instruction> instructions;
  std::vector<Slot> slots;
  std::vector<Block> blocks;
  std::vector<Rule> rules;

  /// For each output, a slot that fills its block and has the graph's dtype. That of a dense output
  /// has its sparse features.
  std::vector<int> outputs;
};

/// Features between steps have `dtype`, unless they are quantised.
Program lower(const Context& context, const Graph& graph, const TensorStore& tensors, DType dtype);

/// Sets the lifetimes of the blocks, and lets an instruction overwrite an input that dies with it.
void plan_lifetimes(Program& program);

struct ArenaPlan {
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

/// Blocks that are alive at the same time get separate places. `sizes` are their bytes.
ArenaPlan plan_arena(const std::vector<Block>& blocks, const std::vector<int64_t>& sizes);

}  // namespace skerry::nn
