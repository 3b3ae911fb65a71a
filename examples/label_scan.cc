// Labels the points of a LiDAR scan and finds its vehicles, each with a trained network from one
// file, and draws the result.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <map>
#include <stdexcept>
#include <vector>

#include "lidar/demo.h"
#include "lidar/top_view.h"
#include "lidar/write_rows.h"
#include "skerry/skerry.h"

namespace {

skerry::Network load_network(const skerry::Context& context, const std::string& path,
                             const lidar::DemoOptions& options) {
  std::optional<skerry::DType> precision;
  for (const auto dtype :
       {skerry::DType::kFloat32, skerry::DType::kBFloat16, skerry::DType::kFloat16}) {
    if (options.precision == skerry::name_of(dtype)) precision = dtype;
  }
  return skerry::Network::load(context, path, precision);
}

/// The columns of the scan that the network reads.
skerry::Tensor points_for(const skerry::Context& context, const skerry::ScanSettings& settings,
                          const lidar::Scan& scan) {
  const std::vector<std::string> columns = settings.used_columns();
  if (columns.size() > 4 ||
      (columns.size() == 4 && (columns[3] != "intensity" || scan.columns < 4))) {
    throw std::runtime_error(fmt::format("the model reads {}, and the scan has x, y, z{}",
                                         fmt::join(columns, ", "),
                                         scan.columns > 3 ? ", intensity" : ""));
  }
  const std::vector<std::string> places = settings.columns();
  std::vector<float> values(scan.size() * places.size());
  for (size_t column = 0; column < columns.size(); ++column) {
    const auto place = std::ranges::find(places, columns[column]) - places.begin();
    for (int64_t point = 0; point < scan.size(); ++point)
      values[point * places.size() + place] = scan.values[point * scan.columns + column];
  }
  return skerry::Tensor::from_values(context, values, {scan.size(), std::ssize(places)});
}

std::vector<lidar::Box> boxes_of(const skerry::Detections& found) {
  const auto values = found.boxes.to_vector<float>();
  std::vector<lidar::Box> boxes;
  for (const int64_t label : found.labels.to_vector<int64_t>()) {
    const float* box = &values[boxes.size() * found.boxes.shape()[1]];
    boxes.push_back({box[0], box[1], box[3], box[4], box[6], label});
  }
  return boxes;
}

/// Such as "ground 61208, vehicle 2311".
std::string counts_of(const lidar::Findings& found, bool of_boxes) {
  std::map<int64_t, int64_t> counts;
  if (of_boxes) {
    for (const lidar::Box& box : found.boxes) ++counts[box.label];
  } else {
    for (const uint8_t label : found.labels) ++counts[label];
  }
  std::vector<std::string> parts;
  for (const auto& [label, count] : counts) {
    const std::string name = lidar::class_name(of_boxes ? found.box_classes : found.classes, label);
    const bool is_unlabelled = !of_boxes && label == skerry::kUnlabelled;
    parts.push_back(fmt::format("{} {}", is_unlabelled ? "unlabelled" : name, count));
  }
  return parts.empty() ? "none" : fmt::format("{}", fmt::join(parts, ", "));
}

/// Adds the network's labels or boxes to `found`. Returns the fastest run's milliseconds.
double find(const skerry::Context& context, const skerry::Network& network,
            const skerry::Tensor& points, int runs, lidar::Findings& found) {
  double fastest = INFINITY;
  for (int run = 0; run < runs; ++run) {
    const auto start = std::chrono::steady_clock::now();
    if (network.is_detector()) {
      found.boxes = boxes_of(network.detect(context, points));
    } else {
      found.labels = network.label(context, points).to_vector<uint8_t>();
    }
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    fastest = std::min(fastest, time.count());
  }
  return fastest;
}

void run_model(const std::string& path, const lidar::DemoOptions& options, const lidar::Scan& scan,
               lidar::Findings& found) {
  const skerry::Context context(skerry::find_device(options.device));
  skerry::Network network = load_network(context, path, options);
  const std::optional<skerry::ScanSettings> settings = network.scan();
  if (!settings) throw std::runtime_error("the model has no voxel grid: save it after with_scan");
  const bool is_detector = network.is_detector();
  const bool is_first = found.labels.empty();
  if (is_first && is_detector && !options.labels.empty())
    throw std::runtime_error("--labels: the model is a detector, and labels no points");
  const skerry::Tensor points = points_for(context, *settings, scan);
  const skerry::Voxels voxels = network.voxelize(context, points);
  if (voxels.counts.size() == 0) {
    if (is_first) throw std::runtime_error(options.summary_of(voxels));
    return fmt::print("boxes: no point is within the detector's range\n");
  }
  const std::array samples{network.input_for(context, points)};
  if (options.precision == "int8" && network.precision() != skerry::DType::kInt8)
    network = network.quantized(context, samples);

  (is_detector ? found.box_classes : found.classes) = settings->classes;
  const double time = find(context, network, points, options.runs, found);

  if (is_first) fmt::print("{}\n{}\n", options.summary_of(voxels), options.method_on(context));
  fmt::print("{}, in {} and {:.1f} ms: {}\n", is_detector ? "boxes" : "labels",
             skerry::name_of(network.precision()), time, counts_of(found, is_detector));
  if (options.profile)
    fmt::print("\n{}\n\n", network.profile(context, samples[0], options.runs).to_string());
}

void label_scan(const lidar::DemoOptions& options) {
  const lidar::Scan scan = options.load_scan();
  lidar::Findings found;
  if (options.model.empty()) {
    run_model(SKERRY_DEMO_MODEL, options, scan, found);
    run_model(SKERRY_DEMO_DETECTOR, options, scan, found);
  } else {
    run_model(options.model, options, scan, found);
  }
  if (!options.labels.empty())
    lidar::write_bytes(options.labels, std::as_bytes(std::span(found.labels)));
  lidar::write_top_view(options.picture, scan, found);
  fmt::print("picture: {}\n", options.picture);
}

/// SECOND's flags ask for its backbone.
void run(const lidar::DemoOptions& options) {
  const bool wants_second = !options.weights.empty() || !options.output.empty() ||
                            options.max_points || options.max_voxels;
  const bool wants_labels =
      options.profile || !(options.labels + options.model + options.precision).empty();
  if (wants_second) lidar::run_backbone_demo(options);
  if (wants_labels || !wants_second) label_scan(options);
}

}  // namespace

int main(int argc, char** argv) {
  return lidar::run_demo(
      {"label_scan", "Labels the points of a LiDAR scan, and finds its vehicles.",
       /*labels_points=*/true, run},
      argc, argv);
}
