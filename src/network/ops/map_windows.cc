// A window that slides over a map: `window_cells` and `cell_pairs`.
#include <algorithm>
#include <array>
#include <cmath>

#include "network/ops/cells.h"
#include "ops/maps/find_cells.h"
#include "ops/maps/pairing.h"

namespace skerry::nn {
namespace {

using maps::Sampling;

Dims output_of(const maps::Window& window) { return {window[0].out, window[1].out}; }

class WindowCells final : public OnMaps {
 public:
  explicit WindowCells(Attributes& attributes) : window_(attributes) {}

  Types result_types(const Operands& operands) const override {
    operands.check_count(1);
    return {MapType{output_of(window_.over(operands.where(), operands.map(0).shape))}};
  }

  Kernel prepare(const Setup& /*setup*/) const override {
    return [this](Frame& frame) {
      const Level& from = frame.level(0);
      const maps::Window window = window_.over(frame.where(), from.shape);
      maps::check_map(frame.where(), output_of(window), from.batch_size);
      maps::check_map(frame.where(), {window[0].out, window[1].in}, from.batch_size);
      frame.give(level_of(maps::cells_through(frame.context(), *from.cells, window)));
    };
  }

 private:
  MapWindow window_;
};

void check_output(std::string_view op, const maps::Window& window, const Dims& shape) {
  if (output_of(window) != shape)
    fail(op, "it gives a map of {}, and its targets are on one of {}", output_of(window), shape);
}

const Registration kWindowCells("window_cells", make_op<WindowCells>);
const Registration kCellPairs("cell_pairs", make_op<CellPairsOp>);

}  // namespace

MapWindow::MapWindow(Attributes& attributes) {
  const auto read = [&](const char* key, int64_t least, int64_t most, Dims& values) {
    if (!values.empty() && !attributes.has(key)) return;
    values = attributes.integers(key, least);
    if (values.size() != 2 || std::ranges::max(values) > most)
      fail(attributes.where, "'{}' must be two numbers up to {}, got {}", key, most, values);
  };
  constexpr auto kKinds = std::to_array<std::string_view>({"regular", "transposed", "nearest"});
  const std::string_view kind = kKinds[attributes.choice("kind", kKinds)];
  if (kind == "nearest") {
    sampling_ = Sampling::kNearest;
    kernel_ = {1, 1};
    if (!attributes.has("scale")) {
      read("size", 1, maps::kMaxMapSide, size_);
      return;
    }
    scale_ = attributes.numbers("scale");
    const auto is_usable = [](double scale) { return scale > 0 && scale <= maps::kMaxMapSide; };
    if (scale_.size() != 2 || !std::ranges::all_of(scale_, is_usable))
      fail(attributes.where, "'scale' must be two numbers from 0 to {}", maps::kMaxMapSide);
    return;
  }
  read("kernel", 1, maps::kMaxWindowSide, kernel_);
  read("stride", 1, maps::kMaxMapSide, stride_);
  read("dilation", 1, maps::kMaxMapSide, dilation_);
  read("padding", -maps::kMaxMapSide, maps::kMaxMapSide, before_);
  after_ = before_;
  read("padding_after", -maps::kMaxMapSide, maps::kMaxMapSide, after_);
  if (kind == "transposed") {
    sampling_ = Sampling::kTransposed;
  } else if (attributes.has("padding_mode")) {
    // In the order of their enum.
    constexpr auto kModes =
        std::to_array<std::string_view>({"zeros", "replicate", "reflect", "circular"});
    sampling_ = static_cast<Sampling>(attributes.choice("padding_mode", kModes));
  }
}

maps::Window MapWindow::over(std::string_view op, const Dims& shape) const {
  maps::Window window = maps::identity_window(shape);
  for (size_t i = 0; i < kernel_.size(); ++i) {
    maps::Axis& axis = window[i];
    axis = {shape[i], 0, sampling_, kernel_[i], stride_[i], dilation_[i], before_[i]};
    const int64_t span = axis.dilation * (axis.kernel - 1) + 1;
    const int64_t padding = before_[i] + after_[i];
    if (sampling_ == Sampling::kTransposed) {
      axis.out = (axis.in - 1) * axis.stride + span - padding;
    } else if (sampling_ != Sampling::kNearest) {
      axis.out = axis.in + padding < span ? 0 : (axis.in + padding - span) / axis.stride + 1;
    } else if (scale_.empty()) {
      axis.out = size_[i];
      axis.step = static_cast<float>(axis.in) / static_cast<float>(axis.out);
    } else {
      axis.out = static_cast<int64_t>(static_cast<double>(axis.in) * scale_[i]);
      axis.step = static_cast<float>(1 / scale_[i]);
    }
  }
  maps::check_map(op, output_of(window), 1);
  return window;
}

std::string MapWindow::describe() const {
  if (kernel_.empty()) return "at its targets";
  if (sampling_ == Sampling::kNearest) return "nearest";
  std::string text = fmt::format("{} {}", sampling_ == Sampling::kTransposed ? "transposed" : "map",
                                 fmt::join(kernel_, "x"));
  if (std::ranges::max(stride_) > 1) text += fmt::format(" / {}", fmt::join(stride_, "x"));
  return text;
}

Types CellPairsOp::result_types(const Operands& operands) const {
  operands.check_count(2);
  check_output(operands.where(), window.over(operands.where(), operands.map(0).shape),
               grid_of_targets(operands, 1));
  return {PairsType{operands.id(0), operands.id(1), window.kernel(), window.describe()}};
}

Kernel CellPairsOp::prepare(const Setup& /*setup*/) const {
  return [this](Frame& frame) {
    const Level& onto = frame.level(1);
    const maps::Window slid = window.over(frame.where(), frame.level(0).shape);
    check_output(frame.where(), slid, onto.shape);
    if (onto.cells == nullptr) maps::check_map(frame.where(), onto.shape, onto.side.sites->batches);
    frame.give(std::make_shared<const maps::Pairing>(frame.context(), slid, frame.level(0).cells,
                                                     onto.side.sites, onto.cells != nullptr));
  };
}

}  // namespace skerry::nn
