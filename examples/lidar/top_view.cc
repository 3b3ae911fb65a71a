#include "lidar/top_view.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "lidar/canvas.h"
#include "skerry/network.h"

namespace lidar {
namespace {

constexpr int kWidth = 1200;
constexpr int kHeight = 640;
constexpr int kLegendWidth = 220;
constexpr float kMargin = 16;
constexpr Colour kWhite{240, 240, 240};

// Ground, vehicle, building, vegetation and other, and more for a model with more classes.
constexpr auto kColours = std::to_array<Colour>({{110, 116, 140},
                                                 {60, 170, 255},
                                                 {255, 176, 60},
                                                 {70, 200, 100},
                                                 {240, 80, 140},
                                                 {170, 120, 255},
                                                 {240, 240, 120},
                                                 {90, 230, 220}});

Colour point_colour(int64_t label) { return kColours[label % kColours.size()]; }
Colour box_colour(int64_t label) { return label == 0 ? kWhite : point_colour(label); }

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

struct View {
  static View of(const Scan& scan) {
    const auto [x, length] = extent_of(scan, 0);
    const auto [y, breadth] = extent_of(scan, 1);
    return {x, y, 0.95F * std::min(kWidth / length, kHeight / breadth)};
  }

  Spot operator()(float x, float y) const {
    return {kWidth / 2.0F + (x - middle_x) * scale, kHeight / 2.0F - (y - middle_y) * scale};
  }

  float middle_x;
  float middle_y;
  float scale;  ///< Pixels for each metre.
};

/// The highest point of each pixel shows.
void draw_points(Canvas& canvas, const View& view, const Scan& scan,
                 const std::vector<uint8_t>& labels) {
  std::vector<float> heights(canvas.pixels.size(), -INFINITY);
  for (int64_t point = 0; point < scan.size(); ++point) {
    const float* xyz = &scan.values[point * scan.columns];
    const auto [x, y] = view(xyz[0], xyz[1]);
    const uint8_t label = labels.empty() ? 0 : labels[point];
    const bool is_inside = x >= 0 && x < kWidth - 1 && y >= 0 && y < kHeight - 1;
    if (label == skerry::kUnlabelled || !is_inside) continue;
    for (const int corner : {0, 1, canvas.width, canvas.width + 1}) {
      const int pixel = static_cast<int>(y) * canvas.width + static_cast<int>(x) + corner;
      if (xyz[2] < heights[pixel]) continue;
      heights[pixel] = xyz[2];
      canvas.pixels[pixel] = point_colour(label);
    }
  }
}

void draw_outline(Canvas& canvas, const std::array<Spot, 4>& corners, Colour colour) {
  for (int i = 0; i < 4; ++i) canvas.line(corners[i], corners[(i + 1) % 4], colour);
}

void draw_box(Canvas& canvas, const View& view, const Box& box) {
  const float cos = std::cos(box.heading) / 2;
  const float sin = std::sin(box.heading) / 2;
  const auto corner = [&](float along, float across) {
    return view(box.x + along * box.length * cos - across * box.width * sin,
                box.y + along * box.length * sin + across * box.width * cos);
  };
  draw_outline(canvas, {corner(1, 1), corner(1, -1), corner(-1, -1), corner(-1, 1)},
               box_colour(box.label));
}

void draw_legend(Canvas& canvas, const Findings& found) {
  constexpr float kLeft = kWidth + kMargin;
  constexpr float kSide = Canvas::kTextHeight;
  canvas.fill({kWidth, 0}, {kWidth + kLegendWidth, kHeight}, kBackground);
  float y = kMargin;
  const auto end_entry = [&](const std::string& name) {
    canvas.write({kLeft + 1.6F * kSide, y}, name, kWhite);
    y += 1.6F * kSide;
  };
  for (const uint8_t label : std::set(found.labels.begin(), found.labels.end())) {
    if (label == skerry::kUnlabelled) continue;
    canvas.fill({kLeft, y}, {kLeft + kSide, y + kSide}, point_colour(label));
    end_entry(class_name(found.classes, label));
  }
  std::set<int64_t> box_labels;
  for (const Box& box : found.boxes) box_labels.insert(box.label);
  for (const int64_t label : box_labels) {
    draw_outline(canvas,
                 {{{kLeft, y}, {kLeft + kSide, y}, {kLeft + kSide, y + kSide}, {kLeft, y + kSide}}},
                 box_colour(label));
    end_entry(class_name(found.box_classes, label) + " box");
  }
}

/// 1, 2 or 5 times a power of ten, in metres.
void draw_scale_bar(Canvas& canvas, const View& view) {
  const float longest = (kLegendWidth - 2 * kMargin) / view.scale;
  const float decade = std::pow(10.0F, std::floor(std::log10(longest)));
  float metres = decade;
  for (const float step : {2.0F, 5.0F}) metres = step * decade <= longest ? step * decade : metres;
  const Spot start{kWidth + kMargin, kHeight - kMargin};
  canvas.fill(start, {start.x + metres * view.scale, start.y + 4}, kWhite);
  canvas.write({start.x, start.y - 1.5F * Canvas::kTextHeight}, fmt::format("{:g} m", metres),
               kWhite);
}

}  // namespace

std::string class_name(const std::vector<std::string>& classes, int64_t label) {
  if (label >= std::ssize(classes)) return fmt::format("class {}", label);
  // Escaped, since a name from a file could hold a command for the terminal.
  const std::string quoted = fmt::format("{:?}", classes[label]);
  return quoted.substr(1, quoted.size() - 2);
}

void write_top_view(const std::filesystem::path& path, const Scan& scan, const Findings& found) {
  const View view = View::of(scan);
  Canvas canvas{kWidth + kLegendWidth, kHeight};
  draw_points(canvas, view, scan, found.labels);
  for (const Box& box : found.boxes) draw_box(canvas, view, box);
  draw_legend(canvas, found);
  draw_scale_bar(canvas, view);
  canvas.save_png(path);
}

}  // namespace lidar
