// From a network's scores to the labels of a scan's points. One source for both platforms.
#include <algorithm>
#include <cmath>

#include "base/check.h"
#include "base/real.h"
#include "network/run/faint.h"
#include "ops/primitives.h"
#include "ops/rowwise/move_rows.h"
#include "scan/settings.h"
#include "scan/tiles.h"
#include "scan/voxelizer.h"
#include "skerry/runtime/for_range.h"

namespace skerry {
namespace scan {
namespace {

constexpr std::string_view kVoxelize = "Network.voxelize";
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

/// Nothing if the network is not local, or depends on where a scan lies.
std::optional<Dims> reach_if_local(const Network& network) {
  try {
    return network.reach();
  } catch (const ValueError&) {
    return {};
  }
}

}  // namespace
}  // namespace scan

Voxels Network::voxelize(const Context& context, const Tensor& points) const {
  const auto margin = [&] { return model_->locality(scan::kVoxelize).reach; };
  return scan::Voxelizer(scan::kVoxelize, context, *this, points, margin).all();
}

Tensor Network::label(const Context& context, const Tensor& points,
                      const LabelOptions& options) const {
  using namespace scan;
  const std::string& output = settings_of(kLabel, *this).output;
  if (output.empty())
    fail(kLabel, "no output of the network has up to {} scores on the input's sites", kUnlabelled);
  if (options.tile_size < 1)
    fail(kLabel, "tile_size must be at least 1, got {}", options.tile_size);
  const int64_t tile_size = std::min<int64_t>(options.tile_size, kMaxRows);
  const auto margin = [&] { return model_->locality(kLabel).reach; };
  // Shares change the order of the voxels, which a network that takes points may see.
  const bool takes_points = std::ranges::any_of(inputs(), [](const InputInfo& input) {
    return input.name == "coords" && input.dtype == DType::kFloat64;
  });
  const Survey survey = Voxelizer(kLabel, context, *this, points, margin)
                            .in_shares(takes_points ? kMaxRows : kPointsPerTileVoxel * tile_size);
  const int64_t count = survey.coords.shape()[0];

  // Chosen once, so that tiles agree with one run.
  const auto model = nn::model_for(context, model_, {survey.features, survey.coords});
  Buffer<uint8_t> of_voxels(context, count);
  const auto label_voxels = [&](const Tensor& features, const Tensor& coords, const Tile* tile) {
    const Tensor scores =
        nn::run(context, model, {features, coords, survey.shape, 1})[output].features;
    const int64_t own = tile != nullptr ? tile->own.size() : count;
    const TensorOperation operation(context.stream(), kLabel, {&scores}, {});
    visit_real(scores.dtype(), [&]<class T>() {
      const LabelVoxel<T> body{scores.shape()[1], tile != nullptr ? tile->voxels.data() : nullptr,
                               tile != nullptr ? tile->own.data() : nullptr};
      for_range(context.stream(), {own, kLabel, kIndexGrain}, body, scores.view<const T>(),
                of_voxels.view());
    });
    if (options.progress) options.progress(static_cast<double>(own) / static_cast<double>(count));
  };
  if (const auto room = count > tile_size ? reach_if_local(*this) : std::nullopt) {
    for_each_tile(context, survey.coords, *room, tile_size, [&](const Tile& tile) {
      label_voxels(rowwise::taken_rows(context, survey.features, tile.voxels),
                   rowwise::taken_rows(context, survey.coords, tile.voxels), &tile);
    });
  } else if (count > 0) {
    label_voxels(survey.features, survey.coords, nullptr);
  }

  Tensor labels = Tensor::empty(context, survey.point_to_voxel.shape(), DType::kUInt8);
  for_range(context.stream(), {labels.size(), kLabel}, LabelPoint{},
            survey.point_to_voxel.view<const int32_t>(), of_voxels.const_view(),
            labels.view<uint8_t>());
  return labels;
}

}  // namespace skerry
