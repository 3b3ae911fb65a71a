#include "scan/settings.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/check.h"
#include "skerry/conv/rulebook.h"

namespace skerry {
namespace scan {
namespace {

void check_grid(std::string_view op, const ScanSettings& scan) {
  for (int axis = 0; axis < 3; ++axis) {
    const double size = scan.voxel_size[axis];
    if (std::isnan(size) || size < 1e-30 || size > 1e30)
      fail(op, "voxel_size must be positive and finite, got {}", scan.voxel_size);
    if (!scan.bounds) continue;
    const double cells = std::round(((*scan.bounds)[3 + axis] - (*scan.bounds)[axis]) / size);
    if (std::isnan(cells) || cells < 1 || cells > kMaxRows) {
      fail(op,
           "bounds must be the lowest x, y, z and then the highest, 1 to {} voxels apart, got {}",
           kMaxRows, *scan.bounds);
    }
  }
  if (scan.axes != "zyx" && scan.axes != "xyz")
    fail(op, "axes must be 'zyx' or 'xyz', got '{}'", scan.axes);
  if (scan.max_points_per_voxel && *scan.max_points_per_voxel < 1)
    fail(op, "max_points_per_voxel must be at least 1, got {}", *scan.max_points_per_voxel);
}

void check_classes(std::string_view op, const ScanSettings& scan, int64_t scores) {
  if (!scan.classes.empty() && std::ssize(scan.classes) != scores) {
    fail(op, "classes must name the {} scores of '{}', got {} names", scores, scan.output,
         scan.classes.size());
  }
  const auto is_code = [](int64_t code) { return code >= 0 && code <= UINT8_MAX; };
  if (!scan.codes.empty() &&
      (std::ssize(scan.codes) != scores || !std::ranges::all_of(scan.codes, is_code))) {
    fail(op, "codes must have a number from 0 to 255 for each of the {} scores of '{}', got {}",
         scores, scan.output, scan.codes);
  }
}

}  // namespace

std::optional<int32_t> made_field(const std::string& name) {
  if (name == "one") return kOne;
  if (name == "dx" || name == "dy" || name == "dz") return kPlaceAlongX + (name[1] - 'x');
  return {};
}

ScanSettings checked(std::string_view op, const Network& network, ScanSettings settings) {
  if (network.shape().size() != 3)
    fail(op, "a scan has 3 axes, and the network has {}", network.shape().size());
  for (const InputInfo& input : network.inputs()) {
    if (input.name != "features" && input.name != "coords")
      fail(op, "the network takes '{}' too, which a scan does not have", input.name);
  }
  check_grid(op, settings);
  if (std::ssize(settings.fields) != network.in_channels()) {
    fail(op, "fields must name the network's {} input channels, got {}", network.in_channels(),
         settings.fields);
  }
  std::optional<OutputInfo> scores;
  for (OutputInfo& output : network.outputs()) {
    const bool is_wanted = settings.output.empty() || settings.output == output.name;
    if (is_wanted && output.on_input_sites && output.dtype == network.dtype() &&
        output.features_shape.size() == 2 && output.features_shape[1] <= kUnlabelled)
      scores = std::move(output);
  }
  if (!scores) {
    if (settings.output.empty() && settings.classes.empty() && settings.codes.empty())
      return settings;
    fail(op, "no output{} has up to {} scores on the input's sites",
         settings.output.empty() ? "" : " named '" + settings.output + "'", kUnlabelled);
  }
  settings.output = scores->name;
  check_classes(op, settings, scores->features_shape[1]);
  return settings;
}

const ScanSettings& settings_of(std::string_view op, const Network& network) {
  const auto& scan = network.scan();
  if (!scan) fail(op, "the network has no voxel grid: give it one with with_scan");
  return *scan;
}

}  // namespace scan

std::vector<std::string> ScanSettings::columns() const {
  std::vector<std::string> names{"x", "y", "z"};
  for (const std::string& field : fields) {
    if (!scan::made_field(field) && std::ranges::count(names, field) == 0) names.push_back(field);
  }
  return names;
}

Network Network::with_scan(ScanSettings settings) const {
  return {model_, scan::checked("Network.with_scan", *this, std::move(settings))};
}

}  // namespace skerry
