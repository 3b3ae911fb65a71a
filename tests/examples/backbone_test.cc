#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "lidar/run_backbone.h"
#include "lidar/scan.h"
#include "lidar/second.h"
#include "network/batch_norm.h"
#include "reference/conv.h"
#include "skerry/conv/voxelize.h"
#include "support/devices.h"
#include "support/values.h"

namespace skerry::testing {
namespace {

class BackboneTest : public OnDevice {
 protected:
  /// Holds all twelve layers to the reference, for the voxels of `scan` within `metres` ahead.
  void expect_matches_reference(const lidar::Scan& scan, double metres) {
    std::array<double, 6> bounds = lidar::kBounds;
    bounds[3] = metres;
    const Voxels voxels =
        voxelize(context, Tensor::from_values(context, scan.values, {scan.size(), 4}),
                 lidar::kVoxelSize, {bounds});
    const Weights weights = lidar::random_weights(4, /*seed=*/1);
    const auto layers = lidar::load_backbone(context, weights, 4);

    reference::Layer plan;
    plan.out_shape = lidar::kGridShape;
    const Dims coords = download_indices(voxels.coords);
    for (auto site = coords.begin(); site != coords.end(); site += 4)
      plan.out.emplace_back(site, site + 4);
    Values values = download(voxels.features);
    for (const nn::SparseConv& layer : layers) {
      const nn::SparseConvSpec& spec = layer.spec();
      if (spec.kind == nn::ConvKind::kRegular) {
        plan = reference::regular(
            plan.out, plan.out_shape,
            {spec.kernel_size, spec.stride.values, spec.padding.values, {1, 1, 1}});
      } else if (!plan.is_submanifold) {
        plan = reference::submanifold(plan.out, plan.out_shape, spec.kernel_size, {1, 1, 1});
      }
      values = reference::convolve(plan, {spec.in_channels, spec.out_channels}, values,
                                   download(weights.at(layer.name() + ".weight")));
      values = normalized(values, weights, spec.batch_norm, spec.eps);
      for (double& value : values) value = std::max(value, 0.0);
    }
    ASSERT_EQ(plan.out_shape, (Dims{2, 200, 176}));
    ASSERT_GT(std::ranges::count_if(values, [](double value) { return value > 0; }),
              values.size() / 4);
    EXPECT_TRUE(is_close(same_bits_every_way(device,
                                             [&] {
                                               return lidar::run_backbone(
                                                          context, layers,
                                                          {voxels.features, voxels.coords,
                                                           lidar::kGridShape})
                                                   .output.features;
                                             }),
                         values));
  }
};

TEST_P(BackboneTest, MatchesTheReferenceOnASimulatedScan) {
  lidar::Scan scan = lidar::simulated_street();
  if (device != cpu()) {  // Few enough for the emulator: a patch of the road ahead.
    std::vector<float> patch;
    for (auto point = scan.values.begin(); point != scan.values.end(); point += 4) {
      if (point[0] > 4 && point[0] < 4.5 && std::abs(point[1]) < 0.2 && patch.size() < 4 * 60)
        patch.insert(patch.end(), point, point + 4);
    }
    scan.values = patch;
  }
  expect_matches_reference(scan, device == cpu() ? 2 : 70.4);
}

SKERRY_TEST_ON(places(), BackboneTest);

using RealBackboneTest = BackboneTest;

TEST_P(RealBackboneTest, MatchesTheReferenceOnARealScan) {
  const char* data = std::getenv("SKERRY_DATA");
  const auto path = std::filesystem::path(data == nullptr ? "" : data) / "points/kitti_000000.bin";
  if (!std::filesystem::exists(path)) GTEST_SKIP() << "SKERRY_DATA has no points/kitti_000000.bin";
#if defined(__SANITIZE_ADDRESS__)
  constexpr double kMetres = 2;  // The reference takes minutes over the whole scan.
#else
  constexpr double kMetres = 70.4;
#endif
  expect_matches_reference(lidar::read_scan(path, std::nullopt), kMetres);
}

SKERRY_TEST_ON(std::vector{places().front()}, RealBackboneTest);

}  // namespace
}  // namespace skerry::testing
