// LiDAR scans: read from a file, or simulated.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

namespace lidar {

/// Rows of x, y, z in metres from the sensor (x ahead, z up), then whatever else it recorded.
struct Scan {
  int64_t size() const { return std::ssize(values) / columns; }

  std::vector<float> values;
  int64_t columns = 4;
};

/// Reads rows of little-endian float32. Without `columns`, a nuScenes `.pcd.bin` has five and any
/// other file four, as in KITTI. Throws with the file's name and the cause if it is not such a
/// scan.
Scan read_scan(const std::filesystem::path& path, std::optional<int64_t> columns);

/// The scan that examples/towns has written. It has no intensities, so they are 0.
Scan simulated_street();

}  // namespace lidar
