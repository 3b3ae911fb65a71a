#include "lidar/canvas.h"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <system_error>

#define STB_IMAGE_WRITE_IMPLEMENTATION
#include <stb_easy_font.h>
#include <stb_image_write.h>

namespace lidar {
namespace {

/// NaN gives 0.
int within(float place, int size) {
  return place > 0 ? static_cast<int>(std::min(place, static_cast<float>(size))) : 0;
}

}  // namespace

void Canvas::fill(Spot from, Spot to, Colour colour) {
  for (int y = within(from.y, height); y < within(to.y, height); ++y) {
    for (int x = within(from.x, width); x < within(to.x, width); ++x)
      pixels[y * width + x] = colour;
  }
}

void Canvas::line(Spot from, Spot to, Colour colour) {
  const int steps = 1 + within(std::hypot(to.x - from.x, to.y - from.y), 4 * (width + height));
  for (int step = 0; step <= steps; ++step) {
    const float share = static_cast<float>(step) / static_cast<float>(steps);
    const Spot at{std::lerp(from.x, to.x, share), std::lerp(from.y, to.y, share)};
    fill(at, {at.x + 1, at.y + 1}, colour);
  }
}

void Canvas::write(Spot corner, std::string text, Colour colour) {
  constexpr float kZoom = 2;
  constexpr size_t kStrokesPerLetter = 32;
  std::ranges::replace_if(text, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  // A stroke is four corners, each with x, y, z and a colour.
  std::vector<std::array<float, 16>> strokes(kStrokesPerLetter * text.size());
  strokes.resize(stb_easy_font_print(0, 0, text.data(), nullptr, strokes.data(),
                                     static_cast<int>(strokes.size() * sizeof(strokes[0]))));
  for (const auto& stroke : strokes) {
    fill({corner.x + kZoom * stroke[0], corner.y + kZoom * stroke[1]},
         {corner.x + kZoom * stroke[8], corner.y + kZoom * stroke[9]}, colour);
  }
}

void Canvas::save_png(const std::filesystem::path& path) const {
  if (path.has_parent_path()) std::filesystem::create_directories(path.parent_path());
  if (stbi_write_png(path.c_str(), width, height, 3, pixels.data(), 0) == 0) {
    throw std::system_error(errno, std::generic_category(), path.string());
  }
}

}  // namespace lidar
