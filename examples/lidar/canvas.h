#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace lidar {

using Colour = std::array<uint8_t, 3>;

inline constexpr Colour kBackground{12, 14, 24};

/// In pixels from the top left.
struct Spot {
  float x;
  float y;
};

/// A picture. What is drawn outside it is left out.
struct Canvas {
  static constexpr float kTextHeight = 16;

  void fill(Spot from, Spot to, Colour colour);
  void line(Spot from, Spot to, Colour colour);

  /// Writes what is ASCII of `text`.
  void write(Spot corner, std::string text, Colour colour);

  void save_png(const std::filesystem::path& path) const;

  int width;
  int height;
  std::vector<Colour> pixels =
      std::vector<Colour>(static_cast<size_t>(width) * height, kBackground);
};

}  // namespace lidar
