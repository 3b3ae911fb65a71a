// A network and its reports as text.
#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "base/check.h"
#include "base/math.h"
#include "nn/model.h"

namespace skerry {
namespace {

using Row = std::vector<std::string>;

/// Names come from a file, and a control character in one would reach the user's terminal.
std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return text;
}

/// The first `texts` columns are aligned to the left, and the numbers after them to the right.
std::string table(const std::vector<Row>& rows, size_t texts) {
  constexpr size_t kWidest = 64;
  std::vector<size_t> widths(rows[0].size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], std::min(row[i].size(), kWidest));
  }
  std::string text;
  for (const Row& row : rows) {
    if (!text.empty()) text += '\n';
    for (size_t i = 0; i < row.size(); ++i) {
      text += i < texts ? fmt::format("{:<{}}  ", printable(row[i]), widths[i])
                        : fmt::format("{:>{}}  ", row[i], widths[i]);
    }
    text.erase(text.find_last_not_of(' ') + 1);
  }
  return text;
}

std::string per_axis(const Dims& sizes) { return fmt::format("{}", fmt::join(sizes, "x")); }
std::string count(int64_t number) { return number > 0 ? std::to_string(number) : ""; }
std::string percent(double share) { return fmt::format("{:.1f}%", 100 * share); }

std::string op_of(const nn::Step& step) {
  constexpr std::array kKinds{"submanifold", "regular", "transposed",
                              "inverse",     "listed",  "listed inverse"};
  const nn::Window& window = step.window;
  std::string text = step.is_integer ? "int8 " + step.op_name : step.op_name;
  if (window.kernel.empty()) return text;
  text += fmt::format(" {} {}", kKinds[static_cast<int>(window.kind)], per_axis(window.kernel));
  if (std::ranges::max(window.stride) > 1) text += " / " + per_axis(window.stride);
  return text;
}

std::string describe(const ScanSettings& scan) {
  std::string text =
      fmt::format("voxels of {}, axes {}, ", fmt::join(scan.voxel_size, " x "), scan.axes);
  text += scan.bounds ? fmt::format("within {}", *scan.bounds) : "without bounds";
  text += "\nfields: ";
  text += printable(fmt::format("{}", fmt::join(scan.fields, ", ")));
  for (size_t i = 0; i < scan.classes.size(); ++i)
    text += fmt::format("{} {} {}", i == 0 ? "\nclasses:" : ",", i, printable(scan.classes[i]));
  return text;
}

}  // namespace

double NetworkProfile::flops() const {
  double total = 0;
  for (const StepProfile& step : steps) total += step.flops;
  return total;
}

double NetworkProfile::seconds() const {
  double total = 0;
  for (const StepProfile& step : steps) total += step.seconds;
  return total;
}

std::string NetworkProfile::to_string() const {
  std::vector<Row> rows{{"step", "op", "channels", "sites", "pairs", "ms", "of time", "of peak"}};
  const double total = seconds();
  const auto add = [&](const StepProfile& step) {
    rows.push_back(
        {step.name, step.op,
         step.out_channels > 0 ? fmt::format("{} > {}", step.in_channels, step.out_channels) : "",
         count(step.sites), count(step.pairs), fmt::format("{:.3f}", 1e3 * step.seconds),
         percent(step.seconds / total),
         step.flops > 0 ? percent(step.flops / step.seconds / peak_flops) : ""});
  };
  for (const StepProfile& step : steps) add(step);
  add({.name = "total", .op = {}, .flops = flops(), .seconds = total});
  return table(rows, 2) + fmt::format("\n{:.3g} GFLOP; the float32 peak is {:.0f} GFLOP/s",
                                      flops() / 1e9, peak_flops / 1e9);
}

std::string Quantization::to_string() const {
  std::vector<Row> rows{{"layer", "runs in", "error in int8"}};
  for (const LayerError& layer : layers)
    rows.push_back({layer.name, layer.is_integer ? "int8" : "float32", percent(layer.error)});
  return table(rows, 2) + "\nerror of the outputs: " + percent(error);
}

std::string Network::to_string() const {
  const nn::Graph& graph = model_->graph;
  const std::vector<Dims> shapes = graph.shapes("Network", graph.shape);
  std::vector<Row> rows{{"step", "op", "reads", "grid", "channels", "weights"}};
  int64_t total = 0;
  for (const nn::Step& step : graph.steps) {
    std::vector<std::string_view> reads;
    for (const int input : step.inputs) {
      const bool is_above = &graph.steps[input] + 1 == &step;
      reads.emplace_back(is_above ? std::string_view("^") : graph.steps[input].name);
    }
    const int64_t weights =
        step.is_product() ? checked_product(model_->tensors.weight(graph, step)->shape).value_or(0)
                          : 0;
    total += weights;
    rows.push_back({step.name, op_of(step), fmt::format("{}", fmt::join(reads, ", ")),
                    graph.has_edge() ? per_axis(shapes[step.sites]) : graph.site_names[step.sites],
                    count(step.channels), count(weights)});
  }
  constexpr std::array kKinds{"sparse", "rows", "dense"};
  std::vector<Row> results{{"output", "kind", "step"}};
  for (const nn::GraphOutput& output : graph.outputs) {
    results.push_back(
        {output.name, kKinds[static_cast<int>(output.kind)], graph.steps[output.step].name});
  }
  std::string text =
      fmt::format("Network: {} steps and {} weights in {}, on {}\n", graph.steps.size() - 1, total,
                  name_of(precision()), device().name());
  if (scan_) text += describe(*scan_) + "\n";
  return fmt::format("{}\n{}\n\n{}", text, table(rows, 4), table(results, 3));
}

}  // namespace skerry
