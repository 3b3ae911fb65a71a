#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "lidar/scan.h"

namespace lidar {

struct Box {
  float x;
  float y;
  float length;
  float width;
  float heading;
  int64_t label;
};

/// What networks found in a scan. Either half may be empty.
struct Findings {
  std::vector<uint8_t> labels;
  std::vector<std::string> classes;
  std::vector<Box> boxes;
  std::vector<std::string> box_classes;
};

/// A network need not name its classes.
std::string class_name(const std::vector<std::string>& classes, int64_t label);

/// Writes a PNG of the scan from above, with x to the right, a legend and a scale bar.
void write_top_view(const std::filesystem::path& path, const Scan& scan, const Findings& found);

}  // namespace lidar
