// The command line that the two LiDAR programs share.
#pragma once

#include <optional>
#include <string>

#include "lidar/scan.h"
#include "skerry/skerry.h"

namespace lidar {

struct DemoOptions {
  Scan load_scan() const;
  std::string summary_of(const skerry::Voxels& voxels) const;

  /// The processor, and how the times are taken.
  std::string method_on(const skerry::Context& context) const;

  std::string scan;
  std::optional<int64_t> columns;
  std::string device = "cpu";
  std::string picture = "build/birds_eye.png";
  int runs = 10;

  // For SECOND's backbone.
  std::string weights;
  std::string output;
  std::optional<int64_t> max_points;
  std::optional<int64_t> max_voxels;

  // For the networks that label the points and find boxes.
  std::string labels;
  std::string model;
  std::string precision;
  bool profile = false;
};

struct Demo {
  const char* name;
  const char* description;
  bool labels_points;
  void (*run)(const DemoOptions&);
};

/// Returns the exit status.
int run_demo(const Demo& demo, int argc, char** argv);

void run_backbone_demo(const DemoOptions& options);

}  // namespace lidar
