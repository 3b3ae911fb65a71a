// From chains of steps to instructions, with their vectors folded in float64.
#include <algorithm>
#include <array>
#include <map>
#include <tuple>
#include <utility>

#include "base/real.h"
#include "nn/chains.h"
#include "nn/program.h"
#include "ops/iterator/convert.h"

namespace skerry::nn {
namespace {

using Kind = Instruction::Kind;
using Values = std::vector<double>;

/// Steps with a kernel of their own, into which nothing is folded.
constexpr auto kLoneKinds =
    std::to_array<std::pair<Op, Kind>>({{Op::kMaxPool, Kind::kMaxPool},
                                        {Op::kGlobalPool, Kind::kGlobalPool},
                                        {Op::kBroadcast, Kind::kBroadcast},
                                        {Op::kGrouped, Kind::kGrouped},
                                        {Op::kSparseAdd, Kind::kSparseAdd}});

/// x × scale + shift. An empty vector does nothing.
struct Affine {
  Values scale = {};
  Values shift = {};
};

class Lowering {
 public:
  Lowering(const Context& context, const Graph& graph, const TensorStore& tensors, DType dtype)
      : context_(context),
        graph_(graph),
        tensors_(tensors),
        dtype_(dtype),
        slot_of_(graph.steps.size(), -1),
        scales_(graph.steps.size()) {
    program_.sum_dtype = sum_dtype(dtype);
  }

  Program lower() {
    for (const Chain& chain : find_chains(graph_)) {
      const Op op = steps()[chain.steps[0]].op;
      if (op == Op::kConcat) {
        concatenate(chain.steps[0]);
      } else if (steps()[chain.steps[0]].is_product() || steps()[chain.steps[0]].is_channel_sum()) {
        multiply(chain);
      } else if (const auto* own = std::ranges::find(kLoneKinds, op, &std::pair<Op, Kind>::first);
                 own != kLoneKinds.end()) {
        add_alone(own->second, chain);
      } else {
        map(chain);
      }
    }
    for (const GraphOutput& output : graph_.outputs) add_output(output);
    plan_lifetimes(program_);
    return std::move(program_);
  }

 private:
  const std::vector<Step>& steps() const { return graph_.steps; }

  int new_slot(const Step& step, DType dtype) {
    program_.slots.push_back({static_cast<int>(program_.blocks.size()), 0, step.channels});
    program_.blocks.push_back({step.sites, step.channels, dtype});
    return static_cast<int>(program_.slots.size()) - 1;
  }

  Instruction start(Kind kind, const Chain& chain) {
    Instruction instruction{kind, chain.steps[0], {}};
    for (const int step : chain.steps)
      instruction.op += (instruction.op.empty() ? "" : "+") + steps()[step].op_name;
    const Step& last = steps()[chain.steps.back()];
    instruction.out = slot_of_[chain.steps.back()] = new_slot(last, last.code.value_or(dtype_));
    return instruction;
  }

  Tensor upload(const Values& values, Dims shape, std::optional<DType> dtype = {}) const {
    const Tensor host =
        Tensor::empty(Context(), std::move(shape), dtype.value_or(program_.sum_dtype));
    dense::convert_array(DType::kFloat64, values.data(), host.dtype(), host.mutable_raw_data(),
                         host.size());
    return host.to(context_);
  }

  std::optional<Tensor> upload(const Values& values) const {
    return values.empty() ? std::nullopt : std::optional(upload(values, {std::ssize(values)}));
  }

  Affine affine_of(const Step& step) const {
    return {step.scale.empty() ? Values() : tensors_.vector(step.scale),
            step.shift.empty() ? Values() : tensors_.vector(step.shift)};
  }

  std::optional<Tensor> fold(Affine all, const std::vector<int>& affines, int64_t channels) const {
    if (all.scale.empty() && all.shift.empty() && affines.empty()) return {};
    all.scale.resize(channels, 1);
    all.shift.resize(channels, 0);
    for (const int step : affines) {
      const Affine next = affine_of(steps()[step]);
      for (size_t c = 0; c < next.scale.size(); ++c) {
        all.scale[c] *= next.scale[c];
        if (all.shift[c] != 0) all.shift[c] *= next.scale[c];  // A scale may be infinite.
      }
      for (size_t c = 0; c < next.shift.size(); ++c) all.shift[c] += next.shift[c];
    }
    all.scale.insert(all.scale.end(), all.shift.begin(), all.shift.end());
    return upload(all.scale, {2, channels});
  }

  Stages stages_of(const Run& run, Affine first, int64_t channels) {
    Stages stages{.affine = fold(std::move(first), run.affines, channels), .relu = run.relu >= 0};
    if (run.function >= 0) {
      const Step& step = steps()[run.function];
      stages.function = step.function;
      stages.a = step.a;
      stages.b = step.b;
    }
    if (run.quantize >= 0) {
      Values factors = scales_[run.quantize] = tensors_.vector(steps()[run.quantize].scale);
      for (double& factor : factors) factor = 1 / factor;
      stages.out_factor = upload(factors);
    }
    return stages;
  }

  /// The columns of `input` that a map of `channels` channels reads, or none if they are its own.
  Dims broadcast(int input, int64_t channels) const {
    return steps()[input].channels == channels ? Dims() : Dims(channels, 0);
  }

  /// Adds an input to a map. Returns the scales of its codes, if it has any.
  Values add_operand(Instruction& instruction, int input, const Dims& columns) const {
    instruction.inputs.push_back(slot_of_[input]);
    if (columns.empty()) return scales_[input];
    (instruction.inputs.size() == 1 ? instruction.x_columns : instruction.y_columns) =
        Tensor::from_values(context_, std::vector<int32_t>(columns.begin(), columns.end()),
                            {std::ssize(columns)});
    Values scales;
    if (scales_[input].empty()) return scales;
    for (const int64_t column : columns) scales.push_back(scales_[input][column]);
    return scales;
  }

  void map(const Chain& chain) {
    const Step& head = steps()[chain.steps[0]];
    Instruction instruction = start(head.op == Op::kInput ? Kind::kInput : Kind::kMap, chain);
    Affine first;
    if (head.op != Op::kInput) {
      first.scale = add_operand(
          instruction, head.inputs[0],
          head.op == Op::kColumns ? head.indices : broadcast(head.inputs[0], head.channels));
    }
    instruction.stages = stages_of(chain.run, std::move(first), head.channels);
    if (const int other = chain.run.other; other >= 0) {
      instruction.stages.y_scale =
          upload(add_operand(instruction, other, broadcast(other, head.channels)));
    }
    program_.instructions.push_back(std::move(instruction));
  }

  /// Copies a step's features, and turns codes into their values unless `out` holds codes too.
  void copy(int step, int out) {
    const bool keeps_codes = program_.block_of(out).dtype == steps()[step].code;
    program_.instructions.push_back({Kind::kMap, step, "copy", {slot_of_[step]}, out});
    if (keeps_codes) return;
    program_.instructions.back().stages.affine = fold({scales_[step]}, {}, steps()[step].channels);
  }

  /// A slot with the step's values, for a kernel that cannot read codes.
  int real_slot(int step) {
    if (!steps()[step].code) return slot_of_[step];
    const auto [entry, is_new] = real_slots_.try_emplace(step);
    if (is_new) copy(step, entry->second = new_slot(steps()[step], dtype_));
    return entry->second;
  }

  int rule_for(int from, int to, const Window& window) {
    const auto [entry, is_new] = rule_numbers_.try_emplace({from, to, window});
    if (is_new) {
      Rule rule{from, to, window};
      if (window.kind == WindowKind::kInverse)
        rule.undoes = rule_for(to, from, graph_.site_sets[from].window);
      if (window.kind == WindowKind::kListedInverse) {
        Window forward = window;
        forward.kind = WindowKind::kListed;
        rule.undoes = rule_for(to, from, forward);
      }
      entry->second = static_cast<int>(program_.rules.size());
      program_.rules.push_back(std::move(rule));
    }
    program_.rules[entry->second].last = static_cast<int>(program_.instructions.size());
    return entry->second;
  }

  void finish(Instruction instruction) {
    const Step& step = steps()[instruction.step];
    if (!step.window.kernel.empty())
      instruction.rule = rule_for(steps()[step.inputs[0]].sites, step.sites, step.window);
    program_.instructions.push_back(std::move(instruction));
  }

  void multiply(const Chain& chain) {
    const Step& step = steps()[chain.steps[0]];
    Instruction instruction = start(step.is_product() ? Kind::kProduct : Kind::kChannelSum, chain);
    if (step.is_product()) instruction.weight = tensors_.weight(graph_, step);
    if (step.op == Op::kDepthwise) {
      const Values factors = tensors_.vector(step.weight);
      instruction.factors =
          upload(factors, {std::ssize(factors) / step.channels, step.channels}, dtype_);
    }
    instruction.stages = stages_of(chain.run, affine_of(step), step.channels);
    for (const int input : {step.inputs[0], chain.run.other}) {
      if (input >= 0)
        instruction.inputs.push_back(step.is_integer ? slot_of_[input] : real_slot(input));
    }
    if (step.is_integer && chain.run.other >= 0)
      instruction.stages.y_scale = upload(scales_[chain.run.other]);
    if (chain.tail) instruction.tail = stages_of(*chain.tail, {}, step.channels);
    finish(std::move(instruction));
  }

  void add_alone(Kind kind, const Chain& chain) {
    const Step& step = steps()[chain.steps[0]];
    Instruction instruction = start(kind, chain);
    for (const int input : step.inputs) instruction.inputs.push_back(real_slot(input));
    finish(std::move(instruction));
  }

  /// The part that is made last is written in its place. An earlier one is copied, since the wide
  /// block would otherwise be alive through all that comes between, such as the depths of a U-Net.
  void concatenate(int number) {
    const Step& step = steps()[number];
    const DType dtype = step.code.value_or(dtype_);
    const int block = program_.slots[slot_of_[number] = new_slot(step, dtype)].block;
    const int latest = std::ranges::max(step.inputs);
    int64_t column = 0;
    for (const int part : step.inputs) {
      const int slot = slot_of_[part];
      if (part == latest && program_.fills_block(slot) && program_.block_of(slot).dtype == dtype) {
        const int moved = program_.slots[slot].block;
        for (Slot& other : program_.slots) {
          if (other.block == moved) other = {block, other.column + column, other.channels};
        }
      } else {
        program_.slots.push_back({block, column, steps()[part].channels});
        copy(part, static_cast<int>(program_.slots.size()) - 1);
      }
      column += steps()[part].channels;
      if (step.code)
        scales_[number].insert(scales_[number].end(), scales_[part].begin(), scales_[part].end());
    }
  }

  void add_output(const GraphOutput& output) {
    int step = output.step;
    while (steps()[step].is_dense()) step = steps()[step].inputs[0];
    int slot = slot_of_[step];
    if (!program_.fills_block(slot) || program_.block_of(slot).dtype != graph_.dtype)
      copy(step, slot = new_slot(steps()[step], graph_.dtype));
    program_.blocks[program_.slots[slot].block].is_result |= output.kind != OutputKind::kDense;
    program_.outputs.push_back(slot);
  }

  const Context& context_;
  const Graph& graph_;
  const TensorStore& tensors_;
  const DType dtype_;
  Program program_{};
  std::vector<int> slot_of_;    // For the last step of each chain.
  std::vector<Values> scales_;  // For each step that gives codes.
  std::map<int, int> real_slots_;
  std::map<std::tuple<int, int, Window>, int> rule_numbers_;
};

}  // namespace

Program lower(const Context& context, const Graph& graph, const TensorStore& tensors, DType dtype) {
  return Lowering(context, graph, tensors, dtype).lower();
}

}  // namespace skerry::nn
