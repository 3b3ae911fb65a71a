#include "skerry/conv/voxelize.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "support/devices.h"
#include "support/errors.h"
#include "support/values.h"

namespace skerry::testing {
namespace {

using ::testing::ElementsAre;

/// Voxelises one point at a time, for four columns and a voxel size that divides exactly.
struct PlainVoxels {
  PlainVoxels(const Values& points, double size, const VoxelizeOptions& options) {
    const std::array<double, 6> bounds = options.bounds.value();
    std::map<Dims, int64_t> rows;
    for (const double* p = points.data(); p != points.data() + points.size(); p += 4) {
      point_to_voxel.push_back(-1);
      if (!std::all_of(p, p + 4, [](double value) { return std::isfinite(value); })) {
        ++not_finite;
        continue;
      }
      Dims site{0};
      for (int axis = 2; axis >= 0; --axis) {
        if (p[axis] >= bounds[axis] && p[axis] < bounds[axis + 3])
          site.push_back(int64_t((p[axis] - bounds[axis]) / size));
      }
      if (site.size() < 4) {
        ++out_of_range;
        continue;
      }
      if (!rows.contains(site) && std::ssize(counts) < options.max_voxels.value_or(INT64_MAX)) {
        rows[site] = std::ssize(counts);
        coords.insert(coords.end(), site.begin(), site.end());
        counts.push_back(0);
        means.resize(means.size() + 4);
      }
      if (!rows.contains(site) || counts[rows[site]] == options.max_points_per_voxel) {
        ++over_cap;
        continue;
      }
      const int64_t row = point_to_voxel.back() = rows[site];
      ++counts[row];
      for (int column = 0; column < 4; ++column) means[4 * row + column] += p[column];
    }
    for (size_t i = 0; i < means.size(); ++i) means[i] /= counts[i / 4];
  }

  Dims point_to_voxel, coords, counts;
  Values means;
  int64_t not_finite = 0, out_of_range = 0, over_cap = 0;
};

using VoxelizeTest = OnDevice;

TEST_P(VoxelizeTest, MatchesAPlainLoop) {
  Random random(9);
  const int64_t count = device == cpu() ? 40000 : 3000;
  Values points = random_values(random, 4 * count, DType::kFloat32);
  // On a grid of 1/1024, so that subtracting the origin is exact in float32 too.
  for (double& value : points) value = std::round(value * 1024) / 1024;
  for (int i = 0; i < 50; ++i)
    points[random_int(random, 0, 4 * count - 1)] = i % 2 == 0 ? NAN : -INFINITY;
  const std::array<double, 6> bounds{-2, -1, -1.5, 2, 2, 1};
  for (const VoxelizeOptions& options :
       {VoxelizeOptions{bounds}, {bounds, 500}, {bounds, {}, 2}, {bounds, 700, 3}}) {
    const PlainVoxels expected(points, 0.25, options);
    for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
      const Tensor cloud = relaid(context, upload(context, points, {count, 4}, dtype),
                                  dtype == DType::kFloat32 ? Layout::kPadded : Layout::kTransposed);
      Voxels voxels;
      const Tensor means = same_bits_every_way(device, [&] {
        voxels = voxelize(context, cloud, {0.25, 0.25, 0.25}, options);
        return voxels.features;
      });
      EXPECT_TRUE(is_close(means, expected.means));
      EXPECT_EQ(download_indices(voxels.coords), expected.coords);
      EXPECT_EQ(download_indices(voxels.counts), expected.counts);
      EXPECT_EQ(download_indices(voxels.point_to_voxel), expected.point_to_voxel);
      EXPECT_THAT(voxels.shape, ElementsAre(10, 12, 16));
      EXPECT_EQ(voxels.num_not_finite, expected.not_finite);
      EXPECT_EQ(voxels.num_out_of_range, expected.out_of_range);
      EXPECT_EQ(voxels.num_over_cap, expected.over_cap);
    }
  }
}

TEST_P(VoxelizeTest, FitsTheGridToTheFinitePoints) {
  const Tensor points =
      upload(context, {1, -4, 0.5, -2, 2, 0.5, -99, NAN, 0, 1.5, -3.5, 1}, {4, 3});
  const Voxels voxels = voxelize(context, points, {1, 2, 4});
  EXPECT_THAT(voxels.origin, ElementsAre(-2, -4, 0.5));
  EXPECT_THAT(voxels.shape, ElementsAre(1, 4, 4));
  EXPECT_THAT(download_indices(voxels.coords), ElementsAre(0, 0, 0, 3, 0, 0, 3, 0));
  EXPECT_THAT(download(voxels.features), ElementsAre(1.25, -3.75, 0.75, -2, 2, 0.5));
  EXPECT_THAT(download_indices(voxels.point_to_voxel), ElementsAre(0, 1, -1, 0));
}

TEST_P(VoxelizeTest, TakesACloudWithNothingInIt) {
  for (const int64_t count : {0, 2}) {
    const Voxels voxels =
        voxelize(context, upload(context, Values(3 * count, NAN), {count, 3}), {1, 1, 1});
    EXPECT_THAT(voxels.features.shape(), ElementsAre(0, 3));
    EXPECT_THAT(voxels.coords.shape(), ElementsAre(0, 4));
    EXPECT_EQ(voxels.num_not_finite, count);
  }
}

TEST_P(VoxelizeTest, RefusesBadArguments) {
  const Tensor points = upload(context, {0, 0, 0, 3e38, 0, 0}, {2, 3});
  const auto run = [&](double size, const VoxelizeOptions& options = {}) {
    return voxelize(context, points, {1, size, 1}, options);
  };
  EXPECT_ERROR(ValueError, "give tighter bounds or a larger voxel_size", run(1));
  EXPECT_EQ(run(1, {.bounds = {{0, 0, 0, 1, 1, 1}}}).num_out_of_range, 1);
  for (const double size : {0.0, -1.0, 1e-60, double{NAN}, double{INFINITY}}) {
    EXPECT_ERROR(ValueError, "voxel_size must be positive and finite", run(size));
  }
  EXPECT_ERROR(ValueError, "bounds must be finite", run(1, {.bounds = {{0, 0, 0, 1, -1, 1}}}));
  EXPECT_ERROR(ValueError, "bounds must be finite", run(1, {.bounds = {{0, 0, NAN, 1, 1, 1}}}));
  EXPECT_ERROR(ValueError, "max_voxels must be at least 1, got 0", run(1, {.max_voxels = 0}));
  EXPECT_ERROR(ValueError, "got shape [3, 2]",
               voxelize(context, points.as_strided({3, 2}, {2, 1}), {1, 1, 1}));
  EXPECT_ERROR(TypeError, "points must be float32 or float64",
               voxelize(context, upload_indices(context, {0, 0, 0}, {1, 3}), {1, 1, 1}));
}

SKERRY_TEST_ON(places(), VoxelizeTest);

}  // namespace
}  // namespace skerry::testing
