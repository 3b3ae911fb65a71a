#pragma once

#include <filesystem>
#include <span>

#include "skerry/tensor.h"

namespace lidar {

void write_bytes(const std::filesystem::path& path, std::span<const std::byte> bytes);

/// Writes float32 rows without a header, as scans are stored: z, y, x, and then the features.
void write_rows(const std::filesystem::path& path, const skerry::Tensor& coords,
                const skerry::Tensor& features);

}  // namespace lidar
