#pragma once

#include <filesystem>

#include "lidar/scan.h"
#include "skerry/tensor.h"

namespace lidar {

/// Writes a PNG of the backbone's range from above, with ahead upwards. The voxels are coloured by
/// height, and behind them each output cell glows with the strength of its features.
void write_birds_eye(const std::filesystem::path& path, const skerry::Tensor& voxel_coords,
                     const skerry::Tensor& out_coords, const skerry::Tensor& out_features);

/// Writes a PNG of the scan from above, with x to the right, in a colour for each label.
void write_classes(const std::filesystem::path& path, const Scan& scan,
                   const std::vector<uint8_t>& labels);

}  // namespace lidar
