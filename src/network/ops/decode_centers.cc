// Boxes from codes that are offsets from a cell, and scores that take a predicted IoU into account.
#include <algorithm>
#include <cmath>

#include "network/ops/box_list.h"
#include "network/run/setup.h"
#include "ops/primitives.h"
#include "skerry/runtime/for_range.h"

namespace skerry::nn {
namespace {

/// Codes are an offset in x and y, z, three sizes, two for the heading, and any that are copied.
struct DecodeCenter {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const int32_t* index, const int64_t* cells,
                                     float* boxes) const {
    float* box = boxes + i * width;
    const int64_t row = index[i];
    if (row < 0) {
      for (int64_t j = 0; j < width; ++j) box[j] = NAN;
      return;
    }
    const float* code = codes + row * stride;
    for (int axis = 0; axis < 2; ++axis) {
      const double place = static_cast<double>(cells[3 * row + 2 - axis]) + code[axis];
      box[axis] = static_cast<float>(place * cell_size[axis] + origin[axis]);
    }
    box[2] = code[2];
    for (int j = 3; j < 6; ++j)
      box[j] = has_log_sizes ? static_cast<float>(std::exp(static_cast<double>(code[j]))) : code[j];
    const double sin = code[is_sine_first ? 6 : 7];
    const double cos = code[is_sine_first ? 7 : 6];
    box[6] = static_cast<float>(std::atan2(sin, cos));
    for (int64_t j = 7; j < width; ++j) box[j] = code[j + 1];
  }

  bool is_sine_first;
  bool has_log_sizes;
  double cell_size[2] = {};
  double origin[2] = {};
  const float* codes = nullptr;
  int64_t stride = 0;
  int64_t width = 0;
};

class DecodeCenters final : public Op {
 public:
  explicit DecodeCenters(Attributes& attributes)
      : settings_{attributes.flag("sine_first"), attributes.flag("log_sizes")} {
    const std::vector<double> cell_size = attributes.numbers("cell_size");
    const std::vector<double> origin = attributes.numbers("origin");
    if (cell_size.size() != 2 || origin.size() != 2)
      fail(attributes.where, "'cell_size' and 'origin' must each have an x and a y");
    std::ranges::copy(cell_size, settings_.cell_size);
    std::ranges::copy(origin, settings_.origin);
  }

  Types result_types(const Operands& operands) const override {
    operands.check_count(2);
    const int64_t channels = codes_at_candidates(operands, 1).channels;
    if (channels <= boxes::kBoxColumns)
      operands.fail("its codes must have 8 channels or more, got {}", channels);
    return {RowsType{operands.rows(0).on, channels - 1, DType::kFloat32}};
  }

  Reach reach(const ReachQuery& query) const override { return picking_reach(query); }

  Kernel prepare(const Setup& /*setup*/) const override {
    return [this](Frame& frame) {
      const Tensor codes = in_float32(frame, 1);
      const Tensor cells = cells_under(frame, 1);
      DecodeCenter body = settings_;
      body.codes = codes.data<float>();
      body.stride = codes.strides()[0];
      body.width = codes.shape()[1] - 1;
      for_range(frame.context().stream(), {frame.level(0).rows, "decode centers", kIndexGrain / 4},
                body, frame.tensor(0).view<const int32_t>(), cells.view<const int64_t>(),
                frame.result().view<float>());
    };
  }

 private:
  DecodeCenter settings_;
};

struct RectifyScore {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const int32_t* index, const float* scores,
                                     const int64_t* labels, float* rectified) const {
    if (index[i] < 0 || !weights.covers(labels[i])) {
      rectified[i] = NAN;
      return;
    }
    const double weight = weights[labels[i]];
    const double iou = (static_cast<double>(codes[index[i] * stride]) + 1) / 2;
    const double held = iou < 0 ? 0 : iou > 1 ? 1 : iou;
    rectified[i] = static_cast<float>(std::pow(static_cast<double>(scores[i]), 1 - weight) *
                                      std::pow(held, weight));
  }

  ByLabel weights;
  const float* codes;
  int64_t stride;
};

class RectifyScores final : public Op {
 public:
  explicit RectifyScores(Attributes& attributes) : weights_(read_by_label(attributes, "weights")) {}

  Types result_types(const Operands& operands) const override {
    operands.check_count(4);
    const ValueId list = operands.rows(0).on;
    if (codes_at_candidates(operands, 1).channels != 1)
      operands.fail("its IoUs must have one channel");
    check_column(operands, 2, list, DType::kFloat32);
    check_column(operands, 3, list, DType::kInt64);
    return {RowsType{list, 1, DType::kFloat32}};
  }

  Reach reach(const ReachQuery& query) const override { return picking_reach(query); }

  Kernel prepare(const Setup& setup) const override {
    return [weights = upload_table(setup, weights_)](Frame& frame) {
      const Tensor codes = in_float32(frame, 1);
      for_range(frame.context().stream(), {frame.level(0).rows, "rectify scores", kIndexGrain / 4},
                RectifyScore{ByLabel::of(weights), codes.data<float>(), codes.strides()[0]},
                frame.tensor(0).view<const int32_t>(), frame.tensor(2).view<const float>(),
                frame.tensor(3).view<const int64_t>(), frame.result().view<float>());
    };
  }

 private:
  std::vector<double> weights_;
};

const Registration kDecodeCenters("decode_centers", make_op<DecodeCenters>);
const Registration kRectifyScores("rectify_scores", make_op<RectifyScores>);

}  // namespace
}  // namespace skerry::nn
