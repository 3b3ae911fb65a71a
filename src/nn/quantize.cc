// Calibration: measures the samples, and keeps the fewest layers real that meet the budget.
#include <algorithm>
#include <cmath>
#include <utility>

#include "base/math.h"
#include "nn/chains.h"
#include "nn/integer_graph.h"
#include "skerry/dense/copy.h"

namespace skerry {
namespace nn {
namespace {

constexpr std::string_view kQuantized = "Network.quantized";

/// Steps that one run gives out. More would save runs and cost memory.
constexpr size_t kStepsAtOnce = 24;

Tensor on_host(const Context& context, const Tensor& tensor) {
  const Tensor copy = astype(context, tensor, DType::kFloat32);
  context.stream().synchronize();
  return copy.to(Context());
}

/// A relative L2 error, summed over the samples.
class Distance {
 public:
  void add(const Tensor& right, const Tensor& other) {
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

class Calibration {
 public:
  Calibration(const Context& context, std::shared_ptr<const Model> model,
              std::span<const NetworkInput> samples)
      : context_(context), model_(std::move(model)), graph_(model_->graph), samples_(samples) {}

  std::shared_ptr<const Model> quantize(double budget) {
    int64_t sites = 0;
    for (const NetworkInput& sample : samples_) {
      expected_.push_back(outputs_of(model_, sample));
      sites += sample.coords.shape()[0];
    }
    if (sites == 0) fail(kQuantized, "samples must have at least one input with sites");
    std::map<std::string, Tensor> tensors = model_->tensors.unpack();
    choose_layers(tensors);
    const Ranges ranges = measure_ranges(Weights(tensors, std::string(kQuantized)));
    IntegerGraph rewriter(*model_, std::move(tensors), products_, ranges);
    measure_layers(rewriter);

    // Steps of doubling length, and then bisection: most networks keep few layers or none.
    std::ranges::stable_sort(products_, std::greater(), [&](int step) { return errors_.at(step); });
    const int64_t count = std::ssize(products_);
    std::map<int64_t, double> tried{{count, 0}};
    const auto passes = [&](int64_t kept) {
      if (!tried.contains(kept)) tried[kept] = output_error(build(rewriter, kept, 0));
      return tried[kept] <= budget;
    };
    int64_t too_few = -1;
    int64_t enough = 0;
    while (!passes(enough)) enough = std::min(count, 2 * (too_few = enough) + 1);
    while (enough - too_few > 1) {
      const int64_t middle = (too_few + enough) / 2;
      (passes(middle) ? enough : too_few) = middle;
    }
    return build(rewriter, enough, tried[enough]);
  }

 private:
  std::vector<Tensor> outputs_of(const std::shared_ptr<const Model>& model,
                                 const NetworkInput& sample) const {
    std::vector<Tensor> all;
    for (NetworkOutput& output : run(context_, model, sample))
      all.push_back(on_host(context_, std::exchange(output.features, {})));
    return all;
  }

  std::shared_ptr<const Model> probe(Json graph, const Weights& weights) const {
    graph["input"]["dtype"] = "float32";
    return make_model(context_, graph.dump(), weights);
  }

  void choose_layers(const std::map<std::string, Tensor>& tensors) {
    for (const Chain& chain : find_chains(graph_)) {
      const Step& step = graph_.steps[chain.steps[0]];
      if (!step.is_product()) continue;
      const Tensor& weight = tensors.at(step.weight);
      if (weight.size() / step.channels > conv::kMaxIntegerTerms) continue;
      if (std::vector<float> ignored; !widen(ignored, on_host(Context(), weight)))
        fail(kQuantized, "'{}' has a value that is not finite", step.weight);
      products_.push_back(chain.steps[0]);
      chains_.push_back({chain.steps[0]});
      chains_.back().insert(chains_.back().end(), chain.run.affines.begin(),
                            chain.run.affines.end());
    }
  }

  Ranges measure_ranges(const Weights& weights) const {
    const std::vector<int> steps = steps_to_measure(graph_, products_);
    Ranges ranges;
    for (size_t first = 0; first < steps.size(); first += kStepsAtOnce) {
      const auto some =
          std::span(steps).subspan(first, std::min(kStepsAtOnce, steps.size() - first));
      Json graph = parse_json(model_->graph_json);
      graph["outputs"] = Json::array();
      for (const int step : some) {
        const std::string& name = graph_.steps[step].name;
        graph["outputs"].push_back({{"name", name}, {"step", name}, {"kind", "rows"}});
      }
      const auto model = probe(std::move(graph), weights);
      for (size_t sample = 0; sample < samples_.size(); ++sample) {
        const std::vector<Tensor> values = outputs_of(model, samples_[sample]);
        for (size_t i = 0; i < some.size(); ++i) {
          if (!widen(ranges[some[i]], values[i])) {
            fail(kQuantized, "samples[{}] gives a value that is not finite at '{}'", sample,
                 graph_.steps[some[i]].name);
          }
        }
      }
    }
    return ranges;
  }

  /// Returns whether all of the values are finite.
  static bool widen(std::vector<float>& ranges, const Tensor& values) {
    ranges.resize(values.shape().back());
    const float* value = values.data<float>();
    bool is_finite = true;
    for (int64_t row = 0; row < values.size() / std::ssize(ranges); ++row) {
      for (float& range : ranges) {
        is_finite &= std::isfinite(*value);
        range = std::max(range, std::abs(*value++));
      }
    }
    return is_finite;
  }

  void measure_layers(IntegerGraph& rewriter) {
    for (size_t first = 0; first < chains_.size(); first += kStepsAtOnce / 2) {
      const size_t count = std::min(kStepsAtOnce / 2, chains_.size() - first);
      const auto some = std::span(chains_).subspan(first, count);
      const auto model = probe(rewriter.beside(some), rewriter.weights());
      std::vector<Distance> distances(count);
      for (const NetworkInput& sample : samples_) {
        const std::vector<Tensor> values = outputs_of(model, sample);
        for (size_t i = 0; i < count; ++i) distances[i].add(values[2 * i], values[2 * i + 1]);
      }
      for (size_t i = 0; i < count; ++i) errors_[some[i][0]] = distances[i].value();
    }
  }

  /// With the first `kept` products real.
  std::shared_ptr<const Model> build(const IntegerGraph& rewriter, int64_t kept,
                                     double error) const {
    Json graph = rewriter.with({products_.begin() + kept, products_.end()});
    std::map<Json, double> by_name;
    for (const auto& [step, own] : errors_) by_name[graph_.steps[step].name] = own;
    for (Json& step : graph["steps"]) {
      if (by_name.contains(step["name"])) step["error"] = by_name[step["name"]];
    }
    graph["error"] = error;
    return make_model(context_, graph.dump(), rewriter.weights());
  }

  double output_error(const std::shared_ptr<const Model>& model) const {
    std::vector<Distance> distances(graph_.outputs.size());
    for (size_t sample = 0; sample < samples_.size(); ++sample) {
      const std::vector<Tensor> outputs = outputs_of(model, samples_[sample]);
      for (size_t i = 0; i < outputs.size(); ++i)
        distances[i].add(expected_[sample][i], outputs[i]);
    }
    return std::ranges::max(distances, {}, &Distance::value).value();
  }

  const Context& context_;
  const std::shared_ptr<const Model> model_;
  const Graph& graph_;
  const std::span<const NetworkInput> samples_;
  std::vector<std::vector<Tensor>> expected_;
  std::vector<int> products_;
  std::vector<std::vector<int>> chains_;  // Each product with the affine steps that follow it.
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
  for (const nn::Step& step : graph.steps) {
    if (step.error) report.layers.push_back({step.name, step.is_integer, *step.error});
  }
  return report;
}

}  // namespace skerry
