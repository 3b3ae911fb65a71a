#include "lidar/birds_eye.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <numeric>
#include <system_error>
#include <vector>

#define STB_IMAGE_WRITE_IMPLEMENTATION
#include <stb_image_write.h>

#include "lidar/second.h"
#include "skerry/network.h"

namespace lidar {
namespace {

using Colour = std::array<uint8_t, 3>;

constexpr Colour kBackground{12, 14, 24};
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

void write_png(const std::filesystem::path& path, const std::vector<Colour>& pixels, int width) {
  if (path.has_parent_path()) std::filesystem::create_directories(path.parent_path());
  const int height = static_cast<int>(pixels.size()) / width;
  if (stbi_write_png(path.c_str(), width, height, 3, pixels.data(), 0) == 0) {
    throw std::system_error(errno, std::generic_category(), path.string());
  }
}

/// The middle of most points along an axis, and how far they spread. Stray returns do not count.
std::array<float, 2> extent_of(const Scan& scan, int axis) {
  std::vector<float> values;
  for (int64_t point = 0; point < scan.size(); ++point) {
    if (const float value = scan.values[point * scan.columns + axis]; std::isfinite(value))
      values.push_back(value);
  }
  std::ranges::sort(values);
  const float low = values.at(values.size() / 100);
  const float high = values.at(values.size() - 1 - values.size() / 100);
  return {std::midpoint(low, high), std::max(high - low, 1.0F)};
}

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

  std::vector<Colour> pixels(heights.values.size(), kBackground);
  for (size_t i = 0; i < pixels.size(); ++i) {
    if (heights.values[i] >= 0) {
      pixels[i] = mix({70, 190, 255}, {255, 230, 90}, (heights.values[i] - 13) / 14);
    } else if (strengths.values[i] > 0) {
      pixels[i] = mix(kBackground, {150, 50, 130}, strengths.values[i] / float(4 * mean));
    }
  }
  write_png(path, pixels, heights.width);
}

void write_classes(const std::filesystem::path& path, const Scan& scan,
                   const std::vector<uint8_t>& labels) {
  constexpr int kWidth = 1200;
  constexpr int kHeight = 640;
  // Ground, vehicle, building, vegetation and other, and more for a model with more classes.
  constexpr auto kColours = std::to_array<Colour>({{110, 116, 140},
                                                   {60, 170, 255},
                                                   {255, 176, 60},
                                                   {70, 200, 100},
                                                   {240, 80, 140},
                                                   {170, 120, 255},
                                                   {240, 240, 120},
                                                   {90, 230, 220}});
  const auto [middle_x, length] = extent_of(scan, 0);
  const auto [middle_y, breadth] = extent_of(scan, 1);
  const float scale = 0.95F * std::min(kWidth / length, kHeight / breadth);
  std::vector<Colour> pixels(kWidth * kHeight, kBackground);
  std::vector<float> heights(pixels.size(), -INFINITY);
  for (int64_t point = 0; point < scan.size(); ++point) {
    const float* xyz = &scan.values[point * scan.columns];
    const float x = kWidth / 2.0F + (xyz[0] - middle_x) * scale;
    const float y = kHeight / 2.0F - (xyz[1] - middle_y) * scale;
    const bool is_inside = x >= 0 && x < kWidth - 1 && y >= 0 && y < kHeight - 1;
    if (labels[point] == skerry::kUnlabelled || !is_inside) continue;
    for (const int corner : {0, 1, kWidth, kWidth + 1}) {
      const int pixel = static_cast<int>(y) * kWidth + static_cast<int>(x) + corner;
      if (xyz[2] < heights[pixel]) continue;
      heights[pixel] = xyz[2];
      pixels[pixel] = kColours[labels[point] % kColours.size()];
    }
  }
  write_png(path, pixels, kWidth);
}

}  // namespace lidar
