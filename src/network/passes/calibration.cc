// Calibration: measures the samples, and keeps the fewest layers real that meet the budget.
#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "base/math.h"
#include "network/ops/product.h"
#include "network/passes/integer_graph.h"
#include "network/passes/magnitudes.h"
#include "network/run/faint.h"
#include "network/run/setup.h"
#include "skerry/dense/copy.h"

namespace skerry {
namespace nn {
namespace {

constexpr std::string_view kQuantized = "Network.quantized";

/// Values that one run gives out. More would save runs and cost memory.
constexpr size_t kStepsAtOnce = 24;

/// Inputs like the samples may be this much fainter, and are to keep int8's speed.
constexpr double kSpreadOfLevels = 2;

Tensor on_host(const Context& context, const Tensor& tensor) {
  const Tensor copy = astype(context, tensor, DType::kFloat32);
  context.stream().synchronize();
  return copy.to(Context());
}

bool is_finite(const Tensor& on_host) {
  return std::ranges::all_of(std::span(on_host.data<float>(), on_host.size()),
                             [](float value) { return std::isfinite(value); });
}

/// A relative L2 error, summed over the samples.
class Distance {
 public:
  void add(const Tensor& right, const Tensor& other) {
    // Sites that depend on features may differ, and then no row has a twin that we know.
    if (right.shape() != other.shape()) error_ = INFINITY;
    if (std::isinf(error_)) return;
    const float* a = right.data<float>();
    const float* b = other.data<float>();
    for (int64_t i = 0; i < right.size(); ++i) {
      if (!std::isfinite(a[i]) && (a[i] == b[i] || std::isnan(a[i]))) continue;
      const double gap = double{a[i]} - b[i];
      error_ += gap * gap;
      size_ += double{a[i]} * a[i];
    }
  }

  /// At most 1, which stands for any result that has nothing in common with the right one.
  double value() const { return error_ == 0 ? 0 : error_ < size_ ? std::sqrt(error_ / size_) : 1; }

 private:
  double error_ = 0;
  double size_ = 0;
};

/// With the outputs by which int8 is judged. In place of those that follow from a pick, it has the
/// features that the pick and the steps after it read.
Graph before_picks(Graph graph) {
  std::vector<bool> follows_pick(graph.values.size());
  std::set<ValueId> judged;
  for (const Node& node : graph.nodes) {
    const auto is_after = [&](ValueId value) -> bool { return follows_pick[value]; };
    if (!node.op->picks() && std::ranges::none_of(node.inputs, is_after)) continue;
    for (const ValueId result : node.results) follows_pick[result] = true;
    for (const ValueId input : node.inputs) {
      const auto* rows = graph.type_if<RowsType>(input);
      if (rows != nullptr && rows->is_real() && !is_after(input)) judged.insert(input);
    }
  }
  if (judged.empty()) return graph;
  std::erase_if(graph.outputs,
                [&](const GraphOutput& output) { return follows_pick[output.value]; });
  for (const ValueId value : judged)
    graph.outputs.push_back({graph.values[value].name, value, OutputKind::kRows});
  return graph;
}

class Calibration {
 public:
  Calibration(const Context& context, std::shared_ptr<const Model> model,
              std::span<const NetworkInput> samples)
      : context_(context), model_(std::move(model)), graph_(model_->graph), samples_(samples) {
    graph_.source = kQuantized;
  }

  std::shared_ptr<const Model> quantize(double budget) {
    std::map<std::string, Tensor> tensors = model_->tensors.unpack();
    if (run_samples(Weights(tensors, std::string(kQuantized))) == 0)
      fail(kQuantized, "samples must have at least one input with sites");
    choose_layers(tensors);
    const Ranges ranges = measure_ranges(Weights(tensors, std::string(kQuantized)));
    const IntegerGraph rewriter(graph_, std::move(tensors), products_, ranges);
    measure_layers(rewriter);

    // Steps of doubling length, and then bisection: most networks keep few layers or none.
    std::ranges::stable_sort(products_, std::greater(), [&](int step) { return errors_.at(step); });
    const int64_t count = std::ssize(products_);
    std::map<int64_t, double> tried{{count, 0}};
    const auto passes = [&](int64_t kept) {
      if (!tried.contains(kept))
        tried[kept] = output_error(load(before_picks(build(rewriter, kept)), rewriter.weights()));
      return tried[kept] <= budget;
    };
    int64_t too_few = -1;
    int64_t enough = 0;
    while (!passes(enough)) enough = std::min(count, 2 * (too_few = enough) + 1);
    while (enough - too_few > 1) {
      const int64_t middle = (too_few + enough) / 2;
      (passes(middle) ? enough : too_few) = middle;
    }
    Graph graph = build(rewriter, enough);
    const double error = tried[enough];
    graph.error = error;
    if (error > 0) graph.faintest = faintest(budget / error);
    return load(graph, rewriter.weights());
  }

 private:
  /// Returns the number of their sites.
  int64_t run_samples(const Weights& weights) {
    const auto model = std::make_shared<Model>(context_, before_picks(graph_), source_of(weights),
                                               model_->precision);
    int64_t sites = 0;
    for (const NetworkInput& sample : samples_) {
      expected_.push_back(outputs_of(model, sample));
      sites += sample.coords.shape()[0];
    }
    return sites;
  }

  std::vector<Tensor> outputs_of(const std::shared_ptr<const Model>& model,
                                 const NetworkInput& sample) const {
    std::vector<Tensor> all;
    for (NetworkOutput& output : run(context_, model, sample))
      all.push_back(on_host(context_, std::exchange(output.features, {})));
    return all;
  }

  std::shared_ptr<const Model> load(const Graph& graph, const Weights& weights) const {
    return std::make_shared<Model>(context_, graph, source_of(weights), std::nullopt);
  }

  std::shared_ptr<const Model> probe(Graph graph, const Weights& weights) const {
    graph.dtype = DType::kFloat32;
    return load(graph, weights);
  }

  void choose_layers(const std::map<std::string, Tensor>& tensors) {
    for (int number = 0; number < std::ssize(graph_.nodes); ++number) {
      const auto* product = graph_.nodes[number].as<Product>();
      if (product == nullptr) continue;
      const Tensor& weight = tensors.at(product->weight().name);
      if (weight.size() / weight.shape().back() > conv::kMaxIntegerTerms) continue;
      if (!is_finite(on_host(Context(), weight)))
        fail(kQuantized, "'{}' has a value that is not finite", product->weight().name);
      products_.push_back(number);
    }
  }

  Ranges measure_ranges(const Weights& weights) const {
    const std::vector<ValueId> all = values_to_measure(graph_, products_);
    Ranges ranges;
    for (size_t first = 0; first < all.size(); first += kStepsAtOnce) {
      const auto some = std::span(all).subspan(first, std::min(kStepsAtOnce, all.size() - first));
      Graph graph = graph_;
      graph.outputs.clear();
      for (const ValueId value : some)
        graph.add_output({graph.values[value].name, value, OutputKind::kRows});
      const auto model = probe(std::move(graph), weights);
      std::vector<Magnitudes> seen(some.size());
      for (size_t sample = 0; sample < samples_.size(); ++sample) {
        const std::vector<Tensor> values = outputs_of(model, samples_[sample]);
        for (size_t i = 0; i < some.size(); ++i) {
          if (!is_finite(values[i])) {
            fail(kQuantized, "samples[{}] gives a value that is not finite at '{}'", sample,
                 graph_.values[some[i]].name);
          }
          seen[i].add(values[i]);
        }
      }
      for (size_t i = 0; i < some.size(); ++i) ranges[some[i]] = seen[i].ranges();
    }
    return ranges;
  }

  void measure_layers(const IntegerGraph& rewriter) {
    for (size_t first = 0; first < products_.size(); first += kStepsAtOnce / 2) {
      const size_t count = std::min(kStepsAtOnce / 2, products_.size() - first);
      const auto some = std::span(products_).subspan(first, count);
      const auto model = probe(rewriter.beside(some), rewriter.weights());
      std::vector<Distance> distances(count);
      for (const NetworkInput& sample : samples_) {
        const std::vector<Tensor> values = outputs_of(model, sample);
        for (size_t i = 0; i < count; ++i) distances[i].add(values[2 * i], values[2 * i + 1]);
      }
      for (size_t i = 0; i < count; ++i) errors_[some[i]] = distances[i].value();
    }
  }

  /// `room` is the factor by which the error may grow.
  Values faintest(double room) const {
    Values lowest(model_->signature.in_channels, INFINITY);
    for (const NetworkInput& sample : samples_) {
      if (sample.features.size() == 0) continue;
      const Values levels = levels_of(context_, sample.features);
      for (size_t c = 0; c < levels.size(); ++c) {
        const double level = std::isfinite(levels[c]) ? levels[c] : 0;
        lowest[c] = std::min(lowest[c], level / std::max(room, kSpreadOfLevels));
      }
    }
    return lowest;
  }

  /// With the first `kept` products real.
  Graph build(const IntegerGraph& rewriter, int64_t kept) const {
    return rewriter.with({products_.begin() + kept, products_.end()}, errors_);
  }

  double output_error(const std::shared_ptr<const Model>& model) const {
    std::vector<Distance> distances(model->graph.outputs.size());
    for (size_t sample = 0; sample < samples_.size(); ++sample) {
      const std::vector<Tensor> outputs = outputs_of(model, samples_[sample]);
      for (size_t i = 0; i < outputs.size(); ++i)
        distances[i].add(expected_[sample][i], outputs[i]);
    }
    return std::ranges::max(distances, {}, &Distance::value).value();
  }

  const Context& context_;
  const std::shared_ptr<const Model> model_;
  Graph graph_;
  const std::span<const NetworkInput> samples_;
  std::vector<std::vector<Tensor>> expected_;
  std::vector<int> products_;
  std::map<int, double> errors_;
};

}  // namespace
}  // namespace nn

Network Network::quantized(const Context& context, std::span<const NetworkInput> samples,
                           double budget) const {
  if (model_->is_quantised) fail(nn::kQuantized, "the network is in int8 already");
  if (!(budget >= 0)) fail(nn::kQuantized, "budget must not be negative, got {}", budget);
  return {nn::Calibration(context, model_, samples).quantize(budget), scan_};
}

std::optional<Quantization> Network::quantization() const {
  const nn::Graph& graph = model_->graph;
  if (!graph.error) return {};
  Quantization report{{}, *graph.error};
  for (const nn::Node& node : graph.nodes) {
    const auto* product = node.as<nn::Product>();
    if (product == nullptr) continue;
    if (const auto& error = product->error())
      report.layers.push_back({node.name, product->is_integer(), *error});
  }
  return report;
}

}  // namespace skerry
