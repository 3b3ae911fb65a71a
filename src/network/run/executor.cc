// One run of a model's program.
#include <algorithm>
#include <utility>

#include "base/interrupt.h"
#include "network/run/arena.h"
#include "network/run/model.h"
#include "network/run/outputs.h"
#include "tensor/operands.h"

namespace skerry::nn {
namespace {

constexpr std::string_view kRunName = "Network";

class Executor final : public Frame {
 public:
  Executor(const Context& caller, const Context& scratch, const Model& model,
           const NetworkInput& input, std::vector<StepProfile>* profile,
           const conv::Capacity* capacity)
      : caller_(caller),
        scratch_(scratch),
        model_(model),
        graph_(model.program),
        input_(input),
        profile_(profile),
        capacity_(capacity),
        values_(graph_.values.size()),
        arena_(caller, scratch, model.memory, level_of_) {}

  NetworkOutputs run() {
    const Event started = now();
    for (; number_ < std::ssize(graph_.nodes); ++number_) execute();
    NetworkOutputs outputs;
    for (const GraphOutput& output : graph_.outputs) {
      outputs.push_back(hand_out(output));
      note({.name = output.name, .op = "output"});
    }
    for (size_t i = 0; i < times_.size(); ++i)
      (*profile_)[i].seconds = times_[i].seconds_since(i == 0 ? started : times_[i - 1]);
    return outputs;
  }

  const Context& context() const override { return scratch_; }
  const Context& lasting_context() const override { return caller_; }
  std::string_view where() const override { return model_.instructions[number_].where; }
  size_t size() const override { return node().inputs.size(); }
  const NetworkInput& input() const override { return input_; }
  const Tensor& given(const std::string& name) const override { return argument(input_, name); }
  const conv::Capacity* capacity() const override { return capacity_; }

  const Level& level(size_t operand) const override {
    const ValueId value = node().inputs[operand];
    return *level_of_(level_of_(value) != nullptr ? value : graph_.domain_of(value));
  }

  Tensor result() override {
    const ValueId id = node().results[0];
    if (const auto* made = std::get_if<Tensor>(&values_[id])) return *made;
    const auto& type = std::get<RowsType>(graph_.values[id].type);
    const auto& slot = model_.memory.slots[id];
    return values_[id].emplace<Tensor>(
        slot ? arena_.features(*slot)
             : Tensor::empty(scratch_, {level_of_(type.on)->rows, type.channels},
                             type.dtype.value_or(model_.feature_dtype)));
  }

  void give(RunValue value, size_t result) override {
    values_[node().results[result]] = std::move(value);
  }

  std::optional<conv::Overflow> overflow(size_t operand) override {
    return operand < size() ? overflow_of(node().inputs[operand]) : std::nullopt;
  }

  std::optional<conv::Overflow> result_overflow() override {
    return overflow_of(node().results[0]);
  }

  conv::Room room(size_t result) const override {
    if (capacity_ == nullptr) return {};
    const auto& counted = model_.counted;
    const auto own = std::ranges::lower_bound(counted, node().results[result]);
    return capacity_->room(own - counted.begin());
  }

 private:
  struct LevelOf {
    const Level* operator()(ValueId value) const { return std::get_if<Level>(&values[value]); }

    const std::vector<RunValue>& values;
  };

  const Node& node() const { return graph_.nodes[number_]; }
  const RunValue& value(size_t operand) const override { return values_[node().inputs[operand]]; }

  std::optional<conv::Overflow> overflow_of(ValueId value) {
    const auto& slot = model_.memory.slots[value];
    return slot ? arena_.overflow(*slot) : std::nullopt;
  }

  Event now() const { return profile_ != nullptr ? scratch_.stream().record(true) : Event(); }

  /// Ends a line of the profile.
  void note(StepProfile step) {
    if (profile_ == nullptr) return;
    times_.push_back(now());
    profile_->push_back(std::move(step));
  }

  void execute() {
    poll_interrupt();
    const Instruction& instruction = model_.instructions[number_];
    const ValueId first = node().results[0];
    const auto is_empty = [&](ValueId level) { return level_of_(level)->rows == 0; };
    flops = 0;
    if (model_.memory.slots[first]) {
      if (const Tensor out = result(); out.size() > 0) {
        const TensorOperation operation(
            scratch_.stream(), node().name,
            {std::get_if<Tensor>(&value(0)), std::get_if<Tensor>(&value(size() - 1))}, {&out});
        instruction.kernel(*this);
      }
    } else if (const auto* rows = graph_.type_if<RowsType>(first); rows && is_empty(rows->on)) {
      result();
    } else if (const auto* pairs = graph_.type_if<PairsType>(first);
               pairs == nullptr || !is_empty(pairs->from) || !is_empty(pairs->to)) {
      instruction.kernel(*this);
    }
    if (profile_ != nullptr) note(profile_line());
    for (const ValueId input : instruction.last_reads) {
      if (level_of_(input) == nullptr) values_[input] = {};
    }
    arena_.after_node(number_);
  }

  StepProfile profile_line() const {
    const ValueId first = node().results[0];
    StepProfile line{.name = node().name, .op = node().label, .flops = flops};
    const auto count_pairs = [&](ValueId value) {
      if (const auto* pairs = std::get_if<Pairs>(&values_[value])) line.pairs = (*pairs)->num_pairs;
    };
    if (const auto* sites = graph_.type_if<SitesType>(first)) {
      if (!node().op->picks()) line.op = sites->input.empty() ? "find sites" : "order sites";
      line.sites = level_of_(first)->rows;
    } else if (graph_.is<MapType>(first)) {
      line.op = "find cells";
      line.sites = level_of_(first)->rows;
    } else if (graph_.is<ListType>(first)) {
      line.sites = level_of_(first)->rows;
    } else if (const auto* pairs = graph_.type_if<PairsType>(first)) {
      line.op = "find pairs";
      line.sites = level_of_(pairs->to)->rows;
      count_pairs(first);
    } else if (const auto* rows = graph_.type_if<RowsType>(first)) {
      const auto* read = graph_.type_if<RowsType>(node().inputs[0]);
      line.in_channels = (read != nullptr ? read : rows)->channels;
      line.out_channels = rows->channels;
      line.sites = level_of_(rows->on)->rows;
      std::ranges::for_each(node().inputs, count_pairs);
    }
    return line;
  }

  NetworkOutput hand_out(const GraphOutput& output) const {
    const ValueId domain = graph_.domain_of(output.value);
    const Level& level = *level_of_(domain);
    NetworkOutput given{output.name, std::get<Tensor>(values_[output.value]), {}, level.shape};
    if (output.kind == OutputKind::kDense) return given;
    const DType dtype = graph_.type_if<RowsType>(output.value)->dtype.value_or(graph_.dtype);
    if (capacity_ != nullptr)
      given.features = sealed(scratch_, given.features, dtype, level, capacity_);
    const auto& slot = model_.memory.slots[output.value];
    if (!slot || !arena_.is_handed_over(slot->block) || !model_.memory.fills_block(*slot))
      given.features = in_callers_order(caller_, given.features, dtype, level);
    if (output.row_shape) {
      Dims shape = *output.row_shape;
      shape.insert(shape.begin(), level.rows);
      given.features = given.features.reshape(shape);
    }
    if (output.kind == OutputKind::kSparse) {
      const std::string& name = graph_.type_if<SitesType>(domain)->input;
      const Tensor& coords = level.side.coords;
      given.coords = name.empty() ? in_callers_order(caller_, coords, coords.dtype(), level)
                                  : clone(caller_, argument(input_, name));
    }
    return given;
  }

  const Context& caller_;
  const Context& scratch_;
  const Model& model_;
  const Graph& graph_;
  const NetworkInput& input_;
  std::vector<StepProfile>* const profile_;
  const conv::Capacity* const capacity_;
  std::vector<RunValue> values_;
  const LevelOf level_of_{values_};
  Arena arena_;
  std::vector<Event> times_;
  int number_ = 0;
};

}  // namespace

NetworkOutputs run(const Context& context, const std::shared_ptr<const Model>& model,
                   const NetworkInput& input, std::vector<StepProfile>* profile,
                   const conv::Capacity* capacity) {
  Arguments(kRunName, context).check_device("the network", model->device);
  check_input(kRunName, context, model->signature, input);
  const Context caller = conv::building_context(context);
  TensorOperation operation(caller.stream(), kRunName, {&input.features, &input.coords}, {});
  operation.hold(model);
  for (const auto& other : input.others) operation.hold(other.second.owner());
  const Workspaces::Lease scratch(model->workspaces, caller);
  NetworkOutputs outputs =
      Executor(caller, scratch.context(), *model, input, profile, capacity).run();
  const bool is_narrowed =
      model->feature_dtype == DType::kFloat16 && model->graph.dtype != DType::kFloat16;
  if (is_narrowed && capacity == nullptr) check_half_range(scratch.context(), input, outputs);
  return outputs;
}

}  // namespace skerry::nn
