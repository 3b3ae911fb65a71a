#include "nn/chains.h"

#include <algorithm>

namespace skerry::nn {
namespace {

bool commutes(Function function) {
  return function != Function::kSubtract && function != Function::kDivide;
}

class Finder {
 public:
  explicit Finder(const Graph& graph)
      : steps_(graph.steps), readers_(steps_.size()), reader_(steps_.size(), -1) {
    for (const GraphOutput& output : graph.outputs) readers_[output.step] += 2;
    for (int step = size(); step-- > 0;) {
      if (readers_[step] == 0) continue;
      for (const int input : steps_[step].inputs)
        reader_[input] = ++readers_[input] == 1 ? step : -1;
    }
    for (int step = 0; step < size(); ++step)
      is_free_.push_back(readers_[step] > 0 && !steps_[step].is_dense());
  }

  std::vector<Chain> find() {
    // Products choose first, since their stages cost nothing.
    for (int step = 0; step < size(); ++step) {
      if (is_free_[step] && (steps_[step].is_product() || steps_[step].is_channel_sum()))
        extend_product(start(step));
    }
    for (Chain& chain : chains_) add_tail(chain);
    for (int step = 0; step < size(); ++step) {
      if (is_free_[step]) extend_map(start(step));
    }
    std::ranges::sort(chains_, {}, [](const Chain& chain) { return chain.steps.back(); });
    return std::move(chains_);
  }

 private:
  int size() const { return static_cast<int>(steps_.size()); }

  Chain& start(int step) {
    is_free_[step] = false;
    return chains_.emplace_back(Chain{{step}});
  }

  /// Takes the only reader of the chain's last step if it passes `test`. Returns it, or -1.
  template <class Test>
  int take_if(Chain& chain, Test test) {
    const int last = chain.steps.back();
    const int next = reader_[last];
    if (next < 0 || !is_free_[next] || steps_[next].channels != steps_[last].channels ||
        !test(steps_[next])) {
      return -1;
    }
    is_free_[next] = false;
    chain.steps.push_back(next);
    return next;
  }

  int take(Chain& chain, Op op, Function function = Function::kIdentity) {
    return take_if(chain,
                   [&](const Step& next) { return next.op == op && next.function == function; });
  }

  void take_affines(Chain& chain, Run& run) {
    for (int step = 0; (step = take(chain, Op::kAffine)) >= 0;) run.affines.push_back(step);
  }

  /// `test` gets a function step and its other operand, which is -1 for a unary one.
  template <class Test>
  void take_function(Chain& chain, Run& run, Test test) {
    const int last = chain.steps.back();
    const auto other_of = [&](const Step& next) {
      return is_binary(next.function) ? next.inputs[next.inputs[0] == last ? 1 : 0] : -1;
    };
    run.function = take_if(chain, [&](const Step& next) {
      return next.op == Op::kFunction && (next.inputs[0] == last || commutes(next.function)) &&
             test(next, other_of(next));
    });
    if (run.function >= 0) run.other = other_of(steps_[run.function]);
  }

  void extend_product(Chain& chain) {
    Run& run = chain.run;
    take_affines(chain, run);
    take_function(chain, run, [&](const Step& next, int other) {
      return next.function == Function::kAdd && steps_[other].channels == next.channels;
    });
    run.relu = take(chain, Op::kFunction, Function::kRelu);
    if (steps_[chain.steps[0]].is_integer) run.quantize = take(chain, Op::kQuantize);
  }

  void add_tail(Chain& chain) {
    if (steps_[chain.steps[0]].is_integer || steps_[chain.steps[0]].is_channel_sum()) return;
    const size_t before = chain.steps.size();
    Run tail;
    take_affines(chain, tail);
    take_function(chain, tail, [](const Step& /*next*/, int other) { return other < 0; });
    tail.relu = take(chain, Op::kFunction, Function::kRelu);
    if (chain.steps.size() > before) chain.tail = tail;
  }

  void extend_map(Chain& chain) {
    Run& run = chain.run;
    const int head = chain.steps[0];
    const Step& step = steps_[head];
    if (step.op == Op::kQuantize) {
      run.quantize = head;
      return;
    }
    if (step.op == Op::kFunction) {
      run.function = head;
      if (is_binary(step.function)) run.other = step.inputs[1];
    } else if (step.op == Op::kInput || step.op == Op::kColumns || step.op == Op::kAffine) {
      if (step.op == Op::kAffine) run.affines.push_back(head);
      take_affines(chain, run);
      take_function(chain, run, [](const Step& /*next*/, int /*other*/) { return true; });
    } else {
      return;
    }
    run.relu = take(chain, Op::kFunction, Function::kRelu);
    run.quantize = take(chain, Op::kQuantize);
  }

  const std::vector<Step>& steps_;
  std::vector<int> readers_;  // An output counts as two, so that its step ends a chain.
  std::vector<int> reader_;   // The only one, or -1.
  std::vector<bool> is_free_;
  std::vector<Chain> chains_;
};

}  // namespace

std::vector<Chain> find_chains(const Graph& graph) { return Finder(graph).find(); }

}  // namespace skerry::nn
