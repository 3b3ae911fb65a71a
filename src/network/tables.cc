// A network and its reports as text.
#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "base/check.h"
#include "network/ops/product.h"
#include "network/passes/passes.h"
#include "network/run/model.h"

namespace skerry {
namespace {

using Row = std::vector<std::string>;

/// Names come from a file, and a control character in one would reach the user's terminal.
std::string printable(std::string_view text) {
  const std::string quoted = fmt::format("{:?}", text);
  return quoted.substr(1, quoted.size() - 2);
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

std::string describe(const ScanSettings& scan) {
  std::string text =
      fmt::format("voxels of {}, axes {}, ", fmt::join(scan.voxel_size, " x "), scan.axes);
  text += scan.bounds ? fmt::format("within {}", *scan.bounds) : "without bounds";
  text += "\nfields: ";
  text += printable(fmt::format("{}", fmt::join(scan.fields, ", ")));
  for (size_t i = 0; i < scan.classes.size(); ++i)
    text += fmt::format("{} {} {}", i == 0 ? "\nclasses:" : ",", i, printable(scan.classes[i]));
  if (!scan.codes.empty()) text += fmt::format("\nASPRS codes: {}", fmt::join(scan.codes, ", "));
  return text;
}

std::string op_of(const nn::Graph& graph, const nn::Node& node) {
  const auto* product = node.as<nn::Product>();
  std::string text =
      product != nullptr && product->is_integer() ? "int8 " + node.label : node.label;
  const auto* made = graph.type_if<nn::PairsType>(node.results[0]);
  if (made != nullptr) return text + " " + made->window;
  for (const nn::ValueId input : node.inputs) {
    if (const auto* pairs = graph.type_if<nn::PairsType>(input)) text += " " + pairs->window;
  }
  return text;
}

/// Its grid, or where there is none the name of its sites.
std::string grid_name(const nn::Graph& graph, nn::ValueId value) {
  if (const auto* pairs = graph.type_if<nn::PairsType>(value)) value = pairs->to;
  if (graph.is<nn::RowsType>(value) || graph.is<nn::DenseType>(value))
    value = graph.domain_of(value);
  const Dims grid = nn::grid_of(graph.values[value].type);
  return !grid.empty() && grid[0] > 0 ? per_axis(grid) : graph.values[value].name;
}

/// Unless it `is_whole`, the steps that find sites and pairs show only in those that use them.
std::string table_of(const nn::Graph& graph, bool is_whole) {
  const auto is_shown = [&](nn::ValueId value) {
    return is_whole || graph.is<nn::RowsType>(value) || graph.is<nn::DenseType>(value);
  };
  std::vector<Row> rows{{"step", "op", "reads", "grid", "channels", "weights"}};
  nn::ValueId above = -1;
  for (const nn::Node& node : graph.nodes) {
    if (std::ranges::none_of(node.results, is_shown)) continue;
    std::vector<std::string_view> reads;
    std::vector<std::string_view> gives;
    for (const nn::ValueId input : node.inputs) {
      if (is_shown(input))
        reads.emplace_back(input == above ? std::string_view("^") : graph.values[input].name);
    }
    gives.reserve(node.results.size());
    for (const nn::ValueId result : node.results) gives.emplace_back(graph.values[result].name);
    above = node.results.back();
    const auto* own = graph.type_if<nn::RowsType>(above);
    rows.push_back({fmt::format("{}", fmt::join(gives, ", ")), op_of(graph, node),
                    fmt::format("{}", fmt::join(reads, ", ")), grid_name(graph, above),
                    count(own != nullptr ? own->channels : 0), count(node.weights)});
  }
  return table(rows, 4);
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
  int64_t total = 0;
  for (const nn::Node& node : graph.nodes) total += node.weights;
  constexpr std::array kKinds{"sparse", "rows", "dense"};
  std::vector<Row> results{{"output", "kind", "step"}};
  for (const nn::GraphOutput& output : graph.outputs) {
    results.push_back(
        {output.name, kKinds[static_cast<int>(output.kind)], graph.values[output.value].name});
  }
  std::string text = fmt::format("Network: {} steps and {} weights in {}, on {}\n",
                                 graph.nodes.size(), total, name_of(precision()), device().name());
  if (scan_) text += describe(*scan_) + "\n";
  return fmt::format("{}\n{}\n\n{}", text, table_of(graph, false), table(results, 3));
}

std::vector<std::pair<std::string, std::string>> Network::passes() const {
  nn::Graph graph = model_->graph;
  std::vector<std::pair<std::string, std::string>> all{{"as stored", table_of(graph, true)}};
  for (const nn::Pass& pass : nn::kPasses) {
    graph = pass.apply(graph);
    all.emplace_back(pass.name, table_of(graph, true));
  }
  return all;
}

}  // namespace skerry
