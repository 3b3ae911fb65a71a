#include "lidar/birds_eye.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "lidar/canvas.h"
#include "lidar/second.h"

namespace lidar {
namespace {

constexpr int kVoxelsPerPixel = 2;
constexpr int kVoxelsPerOutputCell = 8;

Colour mix(const Colour& from, const Colour& to, float share) {
  Colour colour;
  for (int i = 0; i < 3; ++i) {
    colour[i] = static_cast<uint8_t>(
        std::lerp(float(from[i]), float(to[i]), std::clamp(share, 0.0F, 1.0F)));
  }
  return colour;
}

/// The highest value that each pixel was given, or -1.
class Plane {
 public:
  /// `site` is batch, z, y, x on a grid whose cells are `cell` voxels wide.
  void raise(const int32_t* site, int cell, float value) {
    for (int x = site[3] * cell; x < (site[3] + 1) * cell; x += kVoxelsPerPixel) {
      for (int y = site[2] * cell; y < (site[2] + 1) * cell; y += kVoxelsPerPixel) {
        float& pixel =
            values[(height - 1 - x / kVoxelsPerPixel) * width + width - 1 - y / kVoxelsPerPixel];
        pixel = std::max(pixel, value);
      }
    }
  }

  const int width = static_cast<int>(kGridShape[1] / kVoxelsPerPixel);
  const int height = static_cast<int>(kGridShape[2] / kVoxelsPerPixel);
  std::vector<float> values = std::vector<float>(width * height, -1);
};

}  // namespace

void write_birds_eye(const std::filesystem::path& path, const skerry::Tensor& voxel_coords,
                     const skerry::Tensor& out_coords, const skerry::Tensor& out_features) {
  Plane heights;
  const auto voxels = voxel_coords.to_vector<int32_t>();
  for (size_t i = 0; i < voxels.size(); i += 4) heights.raise(&voxels[i], 1, float(voxels[i + 1]));

  Plane strengths;
  const auto cells = out_coords.to_vector<int32_t>();
  const auto features = out_features.to_vector<float>();
  const int64_t channels = out_features.shape()[1];
  double mean = 0;
  for (int64_t row = 0; row < out_features.shape()[0]; ++row) {
    const auto first = features.begin() + row * channels;
    const float strength = std::sqrt(std::inner_product(first, first + channels, first, 0.0F));
    strengths.raise(&cells[4 * row], kVoxelsPerOutputCell, strength);
    mean += strength / out_features.shape()[0];
  }

  Canvas canvas{heights.width, heights.height};
  std::vector<Colour>& pixels = canvas.pixels;
  for (size_t i = 0; i < pixels.size(); ++i) {
    if (heights.values[i] >= 0) {
      pixels[i] = mix({70, 190, 255}, {255, 230, 90}, (heights.values[i] - 13) / 14);
    } else if (strengths.values[i] > 0) {
      pixels[i] = mix(kBackground, {150, 50, 130}, strengths.values[i] / float(4 * mean));
    }
  }
  canvas.save_png(path);
}

}  // namespace lidar
