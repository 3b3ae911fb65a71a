#include "scan/settings.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/check.h"
#include "scan/fields.h"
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
  for (const auto& [name, box] : {std::pair("crop", scan.crop), std::pair("clip", scan.clip)}) {
    for (int axis = 0; axis < 3 && box; ++axis) {
      if (!std::islessequal((*box)[axis], (*box)[3 + axis]))
        fail(op, "{} must be the lowest x, y, z and then the highest, got {}", name, *box);
    }
  }
}

void check_adjustments(std::string_view op, const ScanSettings& scan) {
  if (static_cast<size_t>(scan.centre) >= kScanCentres.size())
    fail(op, "centre must be one of {}, got {}", kScanCentres, static_cast<int>(scan.centre));
  if (scan.bounds && (scan.centre != ScanCentre::kOff || scan.centre_rows || scan.from_corner))
    fail(op, "bounds fix the grid, so they go with none of centre, centre_rows and from_corner");
  const auto is_finite = [](double scale) { return std::isfinite(scale); };
  if (!scan.scales.empty() &&
      (scan.scales.size() != scan.fields.size() || !std::ranges::all_of(scan.scales, is_finite))) {
    fail(op, "scales must have a finite number for each of {} fields, got {}", scan.fields.size(),
         scan.scales);
  }
  if (scan.block_margin && (*scan.block_margin < 0 || *scan.block_margin > kMaxRows))
    fail(op, "block_margin must be from 0 to {}, got {}", kMaxRows, *scan.block_margin);
}

void check_axes(std::string_view op, const ScanSettings& scan, size_t axes) {
  if (scan.axes != "zyx" && scan.axes != "xyz" && scan.axes != "yx" && scan.axes != "xy")
    fail(op, "axes must be 'zyx' or 'xyz', or else 'yx' or 'xy', got '{}'", scan.axes);
  if (scan.axes.size() != axes) {
    fail(op, "a scan has {} axes, '{}', and the network has {}{}", scan.axes.size(), scan.axes,
         axes, axes == 2 ? ": give axes 'yx' or 'xy'" : "");
  }
  if (axes == 2 && !scan.bounds) fail(op, "a grid with the axes '{}' needs bounds", scan.axes);
}

void check_caps(std::string_view op, const ScanSettings& scan) {
  if (scan.max_points_per_voxel && *scan.max_points_per_voxel < 1)
    fail(op, "max_points_per_voxel must be at least 1, got {}", *scan.max_points_per_voxel);
  if (scan.max_voxels && *scan.max_voxels < 1)
    fail(op, "max_voxels must be at least 1, got {}", *scan.max_voxels);
  if (static_cast<size_t>(scan.rows) >= kScanRows.size())
    fail(op, "rows must be one of {}, got {}", kScanRows, static_cast<int>(scan.rows));
  if (scan.rows == ScanRows::kPaddedPoints && !scan.max_points_per_voxel)
    fail(op, "padded points need max_points_per_voxel, which says when a voxel is full");
}

void check_columns(std::string_view op, const ScanSettings& scan) {
  const std::vector<std::string>& columns = scan.scan_columns;
  if (columns.empty()) return;
  const std::vector<std::string> used = scan.used_columns();
  if (columns.size() < 3 || !std::equal(used.begin(), used.begin() + 3, columns.begin()))
    fail(op, "columns must begin with x, y and z, got {}", columns);
  for (const std::string& name : used) {
    if (std::ranges::count(columns, name) != 1)
      fail(op, "columns must have '{}' once, since fields has it, got {}", name, columns);
  }
}

void check_detector(std::string_view op, const ScanSettings& scan) {
  if (!scan.bounds) fail(op, "a detector needs bounds, since its boxes are placed by its grid");
  if (!scan.codes.empty()) fail(op, "codes are for the labels of points, and a detector has none");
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

ScanSettings checked(std::string_view op, const Network& network, ScanSettings settings) {
  check_axes(op, settings, network.shape().size());
  for (const InputInfo& input : network.inputs()) {
    if (input.name != "features" && input.name != "coords")
      fail(op, "the network takes '{}' too, which a scan does not have", input.name);
  }
  check_grid(op, settings);
  check_caps(op, settings);
  if (std::ssize(settings.fields) != network.in_channels()) {
    fail(op, "fields must name the network's {} input channels, got {}", network.in_channels(),
         settings.fields);
  }
  check_columns(op, settings);
  check_adjustments(op, settings);
  if (network.is_detector() && settings.output.empty()) {
    check_detector(op, settings);
    return settings;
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
  return scan_columns.empty() ? used_columns() : scan_columns;
}

std::vector<std::string> ScanSettings::used_columns() const {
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
