// One run of a program. All sites are found first, so that the features can be planned as a whole.
#include <utility>

#include "base/check.h"
#include "base/math.h"
#include "base/real.h"
#include "nn/levels.h"
#include "nn/model.h"
#include "nn/row_kernels.h"
#include "ops/conv/kernels.h"
#include "ops/conv/pool_runs.h"
#include "skerry/dense/copy.h"
#include "tensor/operands.h"

namespace skerry::nn {
namespace {

constexpr std::string_view kRunName = "Network";

using Kind = Instruction::Kind;

template <class Sum>
MapJob<Sum> job_of(const Stages& stages, const RowsView& x, const RowsView& y, const Tensor& out) {
  const auto vector = [](const std::optional<Tensor>& given) {
    return given ? given->data<Sum>() : nullptr;
  };
  const int64_t columns = out.shape()[1];
  return {.rows = out.shape()[0],
          .columns = columns,
          .x = x,
          .y = y,
          .out = RowsView::of(out),
          .scale = vector(stages.affine),
          .shift = stages.affine ? vector(stages.affine) + columns : nullptr,
          .y_scale = vector(stages.y_scale),
          .out_factor = vector(stages.out_factor),
          .function = stages.function,
          .a = static_cast<Sum>(stages.a),
          .b = static_cast<Sum>(stages.b),
          .relu = stages.relu};
}

conv::Epilogue epilogue_of(const Instruction& instruction, const std::vector<Tensor>& inputs) {
  const Stages& stages = instruction.stages;
  return {.affine = stages.affine,
          .residual = inputs.size() > 1 ? std::optional(inputs[1]) : std::nullopt,
          .relu = stages.relu,
          .residual_scale = stages.y_scale,
          .out_factor = stages.out_factor};
}

class Runner {
 public:
  Runner(const Context& caller, const Context& scratch, const Model& model,
         const NetworkInput& input, std::vector<StepProfile>* profile, const Capacity* capacity)
      : caller_(caller),
        scratch_(scratch),
        graph_(model.graph),
        program_(model.program),
        input_(input),
        profile_(profile),
        capacity_(capacity),
        started_(now()),
        levels_(scratch, graph_, input.coords, input.shape.value_or(graph_.shape), input.batch_size,
                capacity),
        plans_(program_.rules.size()) {}

  NetworkOutputs run() {
    note({.name = "input", .op = "order sites", .sites = levels_.rows(0)});
    for (int set = 1; set < std::ssize(graph_.site_sets); ++set) {
      levels_.find_sites(set);
      note({.name = graph_.site_names[set], .op = "find sites", .sites = levels_.rows(set)});
    }
    place_blocks();
    for (int number = 0; number < std::ssize(program_.instructions); ++number) execute(number);
    NetworkOutputs outputs;
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      outputs.push_back(give(graph_.outputs[i], program_.outputs[i]));
      note({.name = outputs.back().name, .op = "output"});
    }
    for (size_t i = 0; i < times_.size(); ++i)
      (*profile_)[i].seconds = times_[i].seconds_since(i == 0 ? started_ : times_[i - 1]);
    return outputs;
  }

 private:
  Event now() const { return profile_ != nullptr ? scratch_.stream().record(true) : Event(); }

  /// Ends a line of the profile.
  void note(StepProfile step) {
    if (profile_ == nullptr) return;
    times_.push_back(now());
    profile_->push_back(std::move(step));
  }

  bool is_handed_over(const Block& block) const {
    return block.is_result && (block.sites != 0 || levels_.order() == nullptr);
  }

  void place_blocks() {
    // Kernels read codes a whole vector at a time, and the weights there are zero.
    constexpr int64_t kSlack = kAlignment;
    std::vector<int64_t> sizes;
    for (const Block& block : program_.blocks) {
      const int64_t bytes = levels_.rows(block.sites) * block.width * itemsize(block.dtype);
      sizes.push_back(block.last < 0 || is_handed_over(block) ? 0 : bytes + kSlack);
    }
    const ArenaPlan plan = plan_arena(program_.blocks, sizes);
    arena_ = Buffer<std::byte>(scratch_, plan.bytes);
    blocks_.resize(sizes.size());
    for (size_t i = 0; i < sizes.size(); ++i) {
      const Block& block = program_.blocks[i];
      if (block.last < 0) continue;
      Dims shape{levels_.rows(block.sites), block.width};
      blocks_[i] = is_handed_over(block) ? Tensor::empty(caller_, std::move(shape), block.dtype)
                                         : Tensor::wrap({.data = arena_.data() + plan.offsets[i],
                                                         .dtype = block.dtype,
                                                         .shape = std::move(shape),
                                                         .stream = scratch_.stream()});
    }
  }

  Tensor features(int number) const {
    const Slot& slot = program_.slots[number];
    if (program_.fills_block(number)) return blocks_[slot.block];
    return blocks_[slot.block].slice(1, {slot.column, slot.column + slot.channels});
  }

  const conv::Plan& plan_for(int number, const std::string& name) {
    if (plans_[number] != nullptr) return *plans_[number];
    const Rule& rule = program_.rules[number];
    plans_[number] =
        rule.undoes >= 0 ? plan_for(rule.undoes, name).inverse(scratch_) : levels_.find_pairs(rule);
    note({.name = name,
          .op = "find pairs",
          .sites = levels_.rows(rule.to),
          .pairs = plans_[number]->num_pairs});
    return *plans_[number];
  }

  void execute(int number) {
    const Instruction& instruction = program_.instructions[number];
    const Step& step = graph_.steps[instruction.step];
    const Tensor out = features(instruction.out);
    if (out.size() == 0) return;
    const conv::Plan* plan =
        instruction.rule >= 0 ? &plan_for(instruction.rule, step.name) : nullptr;
    std::vector<Tensor> inputs;
    if (instruction.kind == Kind::kInput)
      inputs.push_back(with_dense_rows(scratch_, input_.features));
    for (const int slot : instruction.inputs) inputs.push_back(features(slot));
    {
      const TensorOperation operation(scratch_.stream(), step.name,
                                      {&inputs.front(), &inputs.back()}, {&out});
      visit_dtype<float, double>(program_.sum_dtype,
                                 [&]<class Sum>() { queue<Sum>(instruction, plan, inputs, out); });
    }
    if (profile_ != nullptr) {
      StepProfile line{step.name,      instruction.op, inputs[0].shape()[1],
                       out.shape()[1], out.shape()[0], plan != nullptr ? plan->num_pairs : 0};
      if (instruction.kind == Kind::kProduct) {
        line.flops = 2.0 * static_cast<double>(plan != nullptr ? line.pairs : line.sites) *
                     static_cast<double>(line.in_channels * line.out_channels);
      }
      note(std::move(line));
    }
    for (int rule = instruction.rule; rule >= 0; rule = program_.rules[rule].undoes) {
      if (program_.rules[rule].last <= number) plans_[rule].reset();
    }
  }

  template <class Sum>
  void queue(const Instruction& instruction, const conv::Plan* plan,
             const std::vector<Tensor>& inputs, const Tensor& out) {
    const Step& step = graph_.steps[instruction.step];
    if (instruction.kind == Kind::kProduct) {
      multiply<Sum>(instruction, plan, inputs, out);
    } else if (instruction.kind == Kind::kChannelSum) {
      conv::sum_channels(scratch_, *plan, conv::Direction::kForward,
                         {inputs[0], instruction.factors, epilogue_of(instruction, inputs), out},
                         step.op == Op::kAvgPool);
    } else if (instruction.kind == Kind::kGlobalPool) {
      const Tensor batches = levels_.batch_rows(graph_.steps[step.inputs[0]].sites, step.sites, -1);
      const auto pool = capacity_ != nullptr ? conv::pool_runs : pool_rows;
      copy_elements(scratch_.stream(),
                    pool(scratch_, inputs[0], batches, out.shape()[0], step.pooling), out);
    } else if (instruction.kind == Kind::kBroadcast) {
      const Tensor batches = levels_.batch_rows(step.sites, graph_.steps[step.inputs[0]].sites, 0);
      RowsView x = RowsView::of(inputs[0]);
      x.rows = batches.data<int32_t>();
      map_rows(scratch_, job_of<Sum>({}, x, {}, out));
    } else if (instruction.kind == Kind::kMaxPool) {
      max_pool(*plan, inputs[0], out);
    } else if (instruction.kind == Kind::kGrouped) {
      map_groups(scratch_, step.grouped, step.group, step.a, inputs[0], out);
    } else if (instruction.kind == Kind::kSparseAdd) {
      for (size_t i = 0; i < inputs.size(); ++i) {
        add_by_site(scratch_, *levels_[program_.block_of(instruction.inputs[i]).sites].sites,
                    inputs[i], *levels_[step.sites].sites, out, i > 0);
      }
    } else {
      RowsView x = RowsView::of(inputs.front());
      RowsView y = RowsView::of(inputs.back());
      if (instruction.kind == Kind::kInput) x.rows = levels_.order();
      if (instruction.x_columns) x.columns = instruction.x_columns->data<int32_t>();
      if (instruction.y_columns) y.columns = instruction.y_columns->data<int32_t>();
      map_rows(scratch_, job_of<Sum>(instruction.stages, x, y, out));
    }
  }

  template <class Sum>
  void multiply(const Instruction& instruction, const conv::Plan* plan,
                const std::vector<Tensor>& inputs, const Tensor& out) {
    conv::RowProduct product{.a = inputs[0],
                             .b = instruction.weight->data,
                             .epilogue = epilogue_of(instruction, inputs),
                             .out = out,
                             .packed = instruction.weight.get()};
    if (!instruction.tail) return conv::multiply_rows(scratch_, plan, product);
    const MapJob<Sum> tail = job_of<Sum>(*instruction.tail, RowsView::of(out), {}, out);
    const auto finish = [&](int64_t row, int64_t rows, int64_t column, int64_t columns) {
      map_part(tail, row, rows, column, columns);
    };
    if (scratch_.device() == cpu()) product.after_tile = finish;
    conv::multiply_rows(scratch_, plan, product);
    if (scratch_.device() != cpu()) map_rows(scratch_, tail);
  }

  void max_pool(const conv::Plan& plan, const Tensor& x, const Tensor& out) const {
    const Tensor maxima =
        out.is_contiguous() ? out : Tensor::empty(scratch_, out.shape(), out.dtype());
    conv::max_pool(scratch_, plan, packed(scratch_, x), maxima,
                   Tensor::empty(scratch_, out.shape(), DType::kInt32));
    if (!out.is_contiguous()) copy_elements(scratch_.stream(), maxima, out);
  }

  Tensor in_callers_order(const Tensor& rows) const {
    Tensor result = Tensor::empty(caller_, rows.shape(), rows.dtype());
    const TensorOperation operation(scratch_.stream(), kRunName, {&rows}, {&result});
    visit_dtype<float, double>(sum_dtype(rows.dtype()), [&]<class Sum>() {
      MapJob<Sum> job = job_of<Sum>({}, RowsView::of(rows), {}, result);
      job.out.rows = levels_.order();
      map_rows(scratch_, job);
    });
    return result;
  }

  Tensor dense(int last, const Tensor& rows) const {
    std::vector<const Step*> steps{&graph_.steps[last]};
    while (steps.back()->op != Op::kDense) steps.push_back(&graph_.steps[steps.back()->inputs[0]]);
    const conv::Side& side = levels_[steps[0]->sites];
    Tensor result;
    for (; !steps.empty(); steps.pop_back()) {
      const Step& step = *steps.back();
      const Dims sizes = sizes_of(kRunName, step.extents, levels_.batch_size(), side.shape);
      if (step.op == Op::kDense) {
        result = Tensor::zeros(caller_, sizes, rows.dtype());
        conv::write_to_dense(kRunName, scratch_, rows, *side.sites, result, step.channels_first);
      } else {
        result = step.op == Op::kPermute ? result.permute(step.indices)
                                         : reshape(caller_, result, sizes);
      }
    }
    return result;
  }

  NetworkOutput give(const GraphOutput& output, int slot) const {
    const Block& block = program_.block_of(slot);
    const conv::Side& side = levels_[block.sites];
    NetworkOutput result{output.name, features(slot), {}, side.shape};
    if (capacity_ != nullptr) seal(scratch_, result.features, *side.sites, *capacity_);
    if (output.kind == OutputKind::kDense) {
      result.features = dense(output.step, result.features);
    } else if (!is_handed_over(block)) {
      result.features = in_callers_order(result.features);
    }
    if (output.kind == OutputKind::kSparse)
      result.coords = clone(caller_, block.sites == 0 ? input_.coords : side.coords);
    return result;
  }

  const Context& caller_;
  const Context& scratch_;
  const Graph& graph_;
  const Program& program_;
  const NetworkInput& input_;
  std::vector<StepProfile>* const profile_;
  const Capacity* const capacity_;
  const Event started_;
  std::vector<Event> times_;
  Levels levels_;
  std::vector<std::shared_ptr<const conv::Plan>> plans_;
  Buffer<std::byte> arena_;
  std::vector<Tensor> blocks_;
};

void check_input(const Context& context, const Model& model, const NetworkInput& input) {
  const Arguments arguments(kRunName, context);
  arguments.check_device("the network", model.device);
  arguments.check("features", input.features, 2);
  check_real(kRunName, "features", input.features.dtype());
  conv::check_coords(kRunName, context, input.coords, static_cast<int>(model.graph.shape.size()));
  arguments.check("features", input.features,
                  {input.coords.shape()[0], model.graph.steps[0].channels}, input.features.dtype());
}

}  // namespace

NetworkOutputs run(const Context& context, const std::shared_ptr<const Model>& model,
                   const NetworkInput& input, std::vector<StepProfile>* profile,
                   const Capacity* capacity) {
  check_input(context, *model, input);
  const Context caller = conv::building_context(context);
  TensorOperation operation(caller.stream(), kRunName, {&input.features, &input.coords}, {});
  operation.hold(model);
  const Workspaces::Lease scratch(model->workspaces, caller);
  return Runner(caller, scratch.context(), *model, input, profile, capacity).run();
}

}  // namespace skerry::nn
