// From a network's scores to the labels of a scan's points. One source for both platforms.
#include <algorithm>
#include <cmath>

#include "base/check.h"
#include "base/real.h"
#include "ops/conv/lattice.h"
#include "ops/primitives.h"
#include "ops/rowwise/move_rows.h"
#include "scan/adjust.h"
#include "scan/call.h"
#include "scan/settings.h"
#include "scan/tiles.h"
#include "skerry/runtime/for_range.h"

namespace skerry {
namespace scan {
namespace {

constexpr std::string_view kLabel = "Network.label";

/// Points whose voxels are found together take about as much scratch as a tile with a third as many
/// voxels.
constexpr int64_t kPointsPerTileVoxel = 3;

template <class T>
struct LabelVoxel {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const T* scores, uint8_t* labels) const {
    const int64_t place = own != nullptr ? own[i] : i;
    const T* row = scores + place * classes;
    int64_t best = 0;
    bool has_nan = false;
    for (int64_t c = 0; c < classes; ++c) {
      const SumType<T> score = row[c];
      has_nan |= std::isnan(score);
      if (score > static_cast<SumType<T>>(row[best])) best = c;
    }
    labels[voxels != nullptr ? voxels[place] : place] =
        has_nan ? kUnlabelled : static_cast<uint8_t>(best);
  }

  int64_t classes;
  const int32_t* voxels;
  const int32_t* own;
};

struct LabelPoint {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const int32_t* point_to_voxel,
                                     const uint8_t* of_voxels, uint8_t* labels) const {
    labels[i] = point_to_voxel[i] < 0 ? kUnlabelled : of_voxels[point_to_voxel[i]];
  }
};

/// Nothing if the network must see the whole scan at once.
std::optional<Dims> tile_margin(const Network& network, const ScanSettings& scan) {
  if (scan.block_margin) return Dims(3, *scan.block_margin);
  try {
    return network.reach();
  } catch (const ValueError&) {
    return {};
  }
}

/// The grid that the network would find for all of the survey, which its tiles must share.
Dims whole_shape(const Context& context, const Survey& survey, const Dims& margin) {
  Dims shape = survey.shape;
  const conv::Box box = conv::Box::around(context, survey.coords);
  for (size_t axis = 0; axis < margin.size(); ++axis)
    shape[axis] = static_cast<int64_t>(box.high[1 + axis]) + margin[axis];
  return shape;
}

Tensor label_survey(const ScanCall& call, const Network& network, const Survey& survey,
                    int64_t tile_size, const std::function<void(double)>& progress) {
  const Context& context = call.scratch();
  const ScanSettings& scan = settings_of(kLabel, network);
  const int64_t count = survey.coords.shape()[0];

  // Chosen once, so that tiles agree with one run.
  const auto model = call.model_for({survey.features, survey.coords});
  Dims shape = survey.shape;
  Buffer<uint8_t> of_voxels(context, count);
  const auto label_voxels = [&](const Tensor& features, const Tensor& coords, const Tile* tile) {
    if (tile == nullptr || scan.block_margin) anchor_rows(context, scan, features, coords);
    const Tensor scores =
        nn::run(context, model, {features, coords, shape, 1})[scan.output].features;
    const int64_t own = tile != nullptr ? tile->own.size() : count;
    const TensorOperation operation(context.stream(), kLabel, {&scores}, {});
    visit_real(scores.dtype(), [&]<class T>() {
      const LabelVoxel<T> body{scores.shape()[1], tile != nullptr ? tile->voxels.data() : nullptr,
                               tile != nullptr ? tile->own.data() : nullptr};
      for_range(context.stream(), {own, kLabel, kIndexGrain}, body, scores.view<const T>(),
                of_voxels.view());
    });
    if (progress) progress(static_cast<double>(own) / static_cast<double>(count));
  };
  const bool may_tile = count > tile_size && survey.shape.size() == 3;
  if (const auto room = may_tile ? tile_margin(network, scan) : std::nullopt) {
    if (!scan.block_margin) {
      anchor_rows(context, scan, survey.features, survey.coords);
      if (scan.from_corner) shape = whole_shape(context, survey, model->signature.margin);
    }
    for_each_tile(context, survey.coords, *room, tile_size, [&](const Tile& tile) {
      label_voxels(rowwise::taken_rows(context, survey.features, tile.voxels),
                   rowwise::taken_rows(context, survey.coords, tile.voxels), &tile);
    });
  } else if (count > 0) {
    label_voxels(survey.features, survey.coords, nullptr);
  }

  Tensor labels = Tensor::empty(call.caller(), survey.point_to_voxel.shape(), DType::kUInt8);
  for_range(context.stream(), {labels.size(), kLabel}, LabelPoint{},
            survey.point_to_voxel.view<const int32_t>(), of_voxels.const_view(),
            labels.view<uint8_t>());
  return labels;
}

template <class Points>
Tensor label(const Context& context, const Network& network,
             const std::shared_ptr<const nn::Model>& model, const Points& points,
             const LabelOptions& options) {
  if (network.is_detector() && (!network.scan() || network.scan()->output.empty()))
    fail(kLabel, "the network is a detector, which gives boxes and not labels: call detect");
  if (settings_of(kLabel, network).output.empty())
    fail(kLabel, "no output of the network has up to {} scores on the input's sites", kUnlabelled);
  if (options.tile_size < 1)
    fail(kLabel, "tile_size must be at least 1, got {}", options.tile_size);
  const int64_t tile_size = std::min<int64_t>(options.tile_size, kMaxRows);
  const int64_t share_size = kPointsPerTileVoxel * tile_size;
  // The network would go on holding memory in proportion to a whole survey.
  const ScanCall call(kLabel, context, network, model, most_points(points) <= share_size);
  const Survey survey = call.voxelizer(points).in_shares(share_size);
  return label_survey(call, network, survey, tile_size, options.progress);
}

}  // namespace
}  // namespace scan

Tensor Network::label(const Context& context, const Tensor& points,
                      const LabelOptions& options) const {
  return scan::label(context, *this, model_, points, options);
}

Tensor Network::label(const Context& context, const PointMessage& points,
                      const LabelOptions& options) const {
  return scan::label(context, *this, model_, points, options);
}

}  // namespace skerry
