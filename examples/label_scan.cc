// Labels each point of a LiDAR scan with a trained network from one file, and draws the result.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <vector>

#include "lidar/birds_eye.h"
#include "lidar/demo.h"
#include "lidar/write_rows.h"
#include "skerry/skerry.h"

namespace {

skerry::Network load_network(const skerry::Context& context, const lidar::DemoOptions& options) {
  std::optional<skerry::DType> precision;
  for (const auto dtype :
       {skerry::DType::kFloat32, skerry::DType::kBFloat16, skerry::DType::kFloat16}) {
    if (options.precision == skerry::name_of(dtype)) precision = dtype;
  }
  return skerry::Network::load(context, options.model.empty() ? SKERRY_DEMO_MODEL : options.model,
                               precision);
}

/// The columns of the scan that the network reads.
skerry::Tensor points_for(const skerry::Context& context, const skerry::ScanSettings& settings,
                          const lidar::Scan& scan) {
  const std::vector<std::string> columns = settings.columns();
  if (columns.size() > 4 ||
      (columns.size() == 4 && (columns[3] != "intensity" || scan.columns < 4))) {
    throw std::runtime_error(fmt::format("the model reads {}, and the scan has x, y, z{}",
                                         fmt::join(columns, ", "),
                                         scan.columns > 3 ? ", intensity" : ""));
  }
  return skerry::Tensor::from_values(context, scan.values, {scan.size(), scan.columns})
      .slice(1, {.stop = std::ssize(columns)});
}

void print_counts(const std::vector<uint8_t>& labels, const std::vector<std::string>& classes) {
  for (int label = 0; label <= skerry::kUnlabelled; ++label) {
    const auto count = std::ranges::count(labels, label);
    if (count == 0 && label >= std::ssize(classes)) continue;
    const char* const unnamed = label == skerry::kUnlabelled ? "unlabelled" : "";
    // Escaped, since a name from a file could hold a command for the terminal.
    const std::string quoted =
        fmt::format("{:?}", label < std::ssize(classes) ? classes[label] : unnamed);
    fmt::print("{:>3} {:<12}{:>9} points\n", label, quoted.substr(1, quoted.size() - 2), count);
  }
}

void label_scan(const lidar::DemoOptions& options) {
  const skerry::Context context(skerry::find_device(options.device));
  skerry::Network network = load_network(context, options);
  const std::optional<skerry::ScanSettings> settings = network.scan();
  if (!settings) throw std::runtime_error("the model has no voxel grid: save it after with_scan");
  const lidar::Scan scan = options.load_scan();
  const skerry::Tensor points = points_for(context, *settings, scan);
  const skerry::Voxels voxels = network.voxelize(context, points);
  if (voxels.counts.size() == 0) throw std::runtime_error(options.summary_of(voxels));
  if (options.precision == "int8" && network.precision() != skerry::DType::kInt8) {
    const std::array<skerry::NetworkInput, 1> samples{
        {{voxels.features, voxels.coords, voxels.shape}}};
    network = network.quantized(context, samples);
  }

  const std::vector<uint8_t> labels = network.label(context, points).to_vector<uint8_t>();

  fmt::print("{}\n{}, in {}\n\n{}\n\n", options.summary_of(voxels), options.method_on(context),
             skerry::name_of(network.precision()),
             network.profile(context, voxels.features, voxels.coords, voxels.shape, 1, options.runs)
                 .to_string());
  print_counts(labels, settings->classes);
  if (!options.labels.empty()) lidar::write_bytes(options.labels, std::as_bytes(std::span(labels)));
  lidar::write_classes(options.picture, scan, labels);
  fmt::print("picture: {}\n", options.picture);
}

/// SECOND's flags ask for its backbone.
void run(const lidar::DemoOptions& options) {
  const bool wants_second = !options.weights.empty() || !options.output.empty() ||
                            options.max_points || options.max_voxels;
  const bool wants_labels = !(options.labels + options.model + options.precision).empty();
  if (wants_second) lidar::run_backbone_demo(options);
  if (wants_labels || !wants_second) label_scan(options);
}

}  // namespace

int main(int argc, char** argv) {
  return lidar::run_demo(
      {"label_scan", "Labels a LiDAR scan: ground, vehicle, building, vegetation or other.",
       /*labels_points=*/true, run},
      argc, argv);
}
