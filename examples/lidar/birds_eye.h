#pragma once

#include <filesystem>

#include "skerry/tensor.h"

namespace lidar {

/// Writes a PNG of the backbone's range from above, with ahead upwards. The voxels are coloured by
/// height, and behind them each output cell glows with the strength of its features.
void write_birds_eye(const std::filesystem::path& path, const skerry::Tensor& voxel_coords,
                     const skerry::Tensor& out_coords, const skerry::Tensor& out_features);

}  // namespace lidar
