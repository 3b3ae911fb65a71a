// Boxes from codes that are offsets from anchors.
#include <cmath>
#include <numbers>

#include "network/ops/box_list.h"
#include "network/run/setup.h"
#include "ops/primitives.h"
#include "skerry/runtime/for_range.h"

namespace skerry::nn {
namespace {

enum class AnchorCoder : uint8_t { kResidual, kSinCos, kPrevious };
constexpr auto kAnchorCoders = std::to_array<std::string_view>({"residual", "sincos", "previous"});

struct AnchorRule {
  SKERRY_HOST_DEVICE int64_t code_size() const {
    return width + (coder == AnchorCoder::kSinCos ? 1 : 0);
  }

  AnchorCoder coder;
  int64_t anchors = 0;
  int64_t width = 0;  ///< Of an anchor, and of a box.
  double direction_offset = 0;
  double direction_limit_offset = 0;
};

struct DecodeAnchor {
  static constexpr double kPi = std::numbers::pi;

  SKERRY_HOST_DEVICE static double wrapped(double angle, double offset, double period) {
    return angle - std::floor(angle / period + offset) * period;
  }

  SKERRY_HOST_DEVICE void operator()(int64_t i, const int32_t* index, const int64_t* numbers,
                                     const int64_t* cells, float* boxes) const {
    float* box = boxes + i * rule.width;
    const int64_t row = index[i];
    const int64_t number = numbers[i];
    if (row < 0 || number < 0 || number >= rule.anchors) {
      for (int64_t j = 0; j < rule.width; ++j) box[j] = NAN;
      return;
    }
    const double* anchor = anchors + number * rule.width;
    const float* code = codes + row * code_stride + number * rule.code_size();
    const double diagonal = std::sqrt(anchor[3] * anchor[3] + anchor[4] * anchor[4]);
    for (int axis = 0; axis < 2; ++axis) {
      const auto cell = static_cast<double>(cells[3 * row + 2 - axis]);
      const double place = anchor[axis] + cell * cell_sizes[2 * number + axis];
      box[axis] = static_cast<float>(code[axis] * diagonal + place);
    }
    box[2] = static_cast<float>(code[2] * anchor[5] + anchor[2]);
    for (int j = 3; j < 6; ++j) {
      const int own = rule.coder == AnchorCoder::kPrevious && j < 5 ? 7 - j : j;
      box[j] = static_cast<float>(std::exp(static_cast<double>(code[own])) * anchor[j]);
    }
    box[6] = static_cast<float>(heading(code, anchor[6], row * bin_stride + number * bins));
    for (int64_t j = 7; j < rule.width; ++j)
      box[j] = static_cast<float>(code[j + rule.code_size() - rule.width] + anchor[j]);
  }

  SKERRY_HOST_DEVICE double heading(const float* code, double own, int64_t first_bin) const {
    double angle = rule.coder == AnchorCoder::kSinCos
                       ? std::atan2(code[7] + std::sin(own), code[6] + std::cos(own))
                       : code[6] + own;
    if (bins > 0) {
      const float* votes = directions + first_bin;
      int64_t best = 0;
      // As in PyTorch, the first NaN wins.
      for (int64_t bin = 1; bin < bins && !std::isnan(votes[best]); ++bin) {
        if (!(votes[bin] <= votes[best])) best = bin;
      }
      const double period = 2 * kPi / static_cast<double>(bins);
      angle = wrapped(angle - rule.direction_offset, rule.direction_limit_offset, period) +
              rule.direction_offset + period * static_cast<double>(best);
    }
    return rule.coder == AnchorCoder::kPrevious ? wrapped(-(angle + kPi / 2), 0.5, 2 * kPi) : angle;
  }

  AnchorRule rule;
  const double* anchors;
  const double* cell_sizes;
  const float* codes;
  int64_t code_stride;
  const float* directions = nullptr;
  int64_t bin_stride = 0;
  int64_t bins = 0;
};

class DecodeAnchors final : public Op {
 public:
  explicit DecodeAnchors(Attributes& attributes)
      : anchors_(attributes.numbers("anchors")),
        cell_sizes_(attributes.numbers("cell_size")),
        rule_{static_cast<AnchorCoder>(attributes.choice("coder", kAnchorCoders))} {
    rule_.anchors = std::ssize(cell_sizes_) / 2;
    if (rule_.anchors == 0 || cell_sizes_.size() % 2 != 0)
      fail(attributes.where, "'cell_size' must have an x and a y for each anchor");
    rule_.width = std::ssize(anchors_) / rule_.anchors;
    if (rule_.width < boxes::kBoxColumns || std::ssize(anchors_) % rule_.anchors != 0)
      fail(attributes.where, "'anchors' must be {} boxes of 7 numbers or more", rule_.anchors);
    rule_.direction_offset = attributes.number("direction_offset");
    rule_.direction_limit_offset = attributes.number("direction_limit_offset");
  }

  Types result_types(const Operands& operands) const override {
    operands.check_count(3, 4);
    const ValueId list = operands.rows(0).on;
    check_column(operands, 1, list, DType::kInt64);
    const int64_t wanted = rule_.anchors * rule_.code_size();
    if (const int64_t channels = codes_at_candidates(operands, 2).channels; channels != wanted)
      operands.fail("its codes must have {} channels, got {}", wanted, channels);
    if (operands.size() == 4 && codes_at_candidates(operands, 3).channels % rule_.anchors != 0)
      operands.fail("its directions must have as many bins for each of {} anchors", rule_.anchors);
    return {RowsType{list, rule_.width, DType::kFloat32}};
  }

  Reach reach(const ReachQuery& query) const override { return picking_reach(query); }

  Kernel prepare(const Setup& setup) const override {
    return [this, anchors = upload_table(setup, anchors_),
            cell_sizes = upload_table(setup, cell_sizes_)](Frame& frame) {
      const Tensor codes = in_float32(frame, 2);
      DecodeAnchor body{rule_, anchors.data<double>(), cell_sizes.data<double>(),
                        codes.data<float>(), codes.strides()[0]};
      const Tensor directions = frame.size() == 4 ? in_float32(frame, 3) : Tensor();
      if (frame.size() == 4) {
        body.directions = directions.data<float>();
        body.bin_stride = directions.strides()[0];
        body.bins = directions.shape()[1] / rule_.anchors;
      }
      const Tensor cells = cells_under(frame, 2);
      for_range(frame.context().stream(), {frame.level(0).rows, "decode anchors", kIndexGrain / 4},
                body, frame.tensor(0).view<const int32_t>(), frame.tensor(1).view<const int64_t>(),
                cells.view<const int64_t>(), frame.result().view<float>());
    };
  }

 private:
  std::vector<double> anchors_;
  std::vector<double> cell_sizes_;
  AnchorRule rule_;
};

const Registration kDecodeAnchors("decode_anchors", make_op<DecodeAnchors>);

}  // namespace
}  // namespace skerry::nn
