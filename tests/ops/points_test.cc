#include "skerry/points.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/devices.h"
#include "support/errors.h"
#include "support/values.h"

namespace skerry::testing {
namespace {

using ::testing::ElementsAre;

class PointsTest : public OnDevice {
 protected:
  Tensor cloud(const Values& values, int64_t axes = 3) const {
    return upload(context, values, {std::ssize(values) / axes, axes});
  }

  Tensor list(const Dims& values) const {
    return upload_indices(context, values, {std::ssize(values)});
  }

  /// On a coarse lattice, so that many distances tie. One is far away, and two are not finite.
  Values crowded(int64_t count) {
    Values values(3 * count);
    for (double& value : values) value = static_cast<double>(random_int(random, -4, 4));
    values[3] = 0x1p20;
    values[7] = NAN;
    values[11] = INFINITY;
    return values;
  }

  static double square_between(const double* a, const double* b) {
    return std::pow(a[0] - b[0], 2) + std::pow(a[1] - b[1], 2) + std::pow(a[2] - b[2], 2);
  }

  /// Appends the first `limit` of the rows from `first` to `end` that are within `radius`.
  static void search(const Values& points, const double* query, std::pair<int64_t, int64_t> rows,
                     double radius, int64_t limit, NeighbourOrder order, Dims& found) {
    const auto square = [&](int64_t row) { return square_between(&points[3 * row], query); };
    Dims near;
    for (int64_t row = rows.first; row < rows.second; ++row) {
      if (std::isfinite(square(row)) && square(row) <= radius * radius) near.push_back(row);
    }
    if (order == NeighbourOrder::kNearest) std::ranges::stable_sort(near, {}, square);
    near.resize(limit, -1);
    found.insert(found.end(), near.begin(), near.end());
  }

  Random random{1};
};

TEST_P(PointsTest, SearchesFindWhatComparingEveryPairFinds) {
  const int64_t count = device == cpu() ? 700 : 90;
  const Values points = crowded(count);
  const Values queries = crowded(50);
  const Dims starts{0, 6, 6, count};
  const Dims asking{0, 9, 12, 50};
  const PointOffsets offsets{list(starts), list(asking)};
  const auto expected = [&](double radius, int64_t limit, NeighbourOrder order) {
    Dims all;
    for (size_t item = 0; item < 3; ++item) {
      for (int64_t query = asking[item]; query < asking[item + 1]; ++query) {
        search(points, &queries[3 * query], {starts[item], starts[item + 1]}, radius, limit, order,
               all);
      }
    }
    return all;
  };
  for_each_simd_target(device, [&] {
    for (const int64_t k : {1, 7, 130}) {
      const auto run = [&] {
        return knn(context, cloud(points), cloud(queries), k, offsets).indices;
      };
      EXPECT_EQ(download_indices(same_bits_every_way(device, run)),
                expected(INFINITY, k, NeighbourOrder::kNearest));
    }
    for (const NeighbourOrder order : {NeighbourOrder::kNearest, NeighbourOrder::kIndex}) {
      const Neighbours found =
          radius_search(context, cloud(points), cloud(queries), 2, 9, offsets, order);
      EXPECT_EQ(download_indices(found.indices), expected(2, 9, order));
    }
  });
}

TEST_P(PointsTest, DistancesAreEuclideanAndShortListsArePadded) {
  for (const Layout layout : kOddLayouts) {
    const Neighbours found =
        knn(context, relaid(context, cloud({3, 4, 0, 1}, 2), layout), cloud({0, 0}, 2), 3);
    EXPECT_EQ(download_indices(found.indices), (Dims{1, 0, -1}));
    EXPECT_THAT(download(found.distances), ElementsAre(1, 5, INFINITY));
  }
  EXPECT_EQ(download_indices(knn(context, cloud({}), cloud({0, 0, 0}), 1).indices), Dims{-1});
  EXPECT_EQ(knn(context, cloud({0, 0, 0}), cloud({}), 2).indices.shape(), (Dims{0, 2}));
}

TEST_P(PointsTest, EachPickIsTheFarthestFromThoseBeforeIt) {
  constexpr int64_t kCount = 200;
  const Values points = crowded(kCount);
  Values squares(kCount, INFINITY);
  squares[2] = squares[3] = -1;
  Dims expected{5};
  while (expected.size() < 40) {
    for (int64_t row = 0; row < kCount; ++row) {
      const double square = square_between(&points[3 * row], &points[3 * expected.back()]);
      squares[row] = row == expected.back() ? -1 : std::min(squares[row], square);
    }
    expected.push_back(std::ranges::max_element(squares) - squares.begin());
  }
  EXPECT_EQ(download_indices(farthest_points(context, cloud(points), {40}, {}, {5})), expected);
  EXPECT_EQ(
      download_indices(farthest_points(context, cloud({0, 9, 1, 2, 7}, 1), {3}, list({2, 5}))),
      (Dims{0, 1, -1, 2, 4, 3}));
}

TEST_P(PointsTest, SegmentsAreReducedAndAnEmptyOneGivesZero) {
  const Tensor values = cloud({9, 1, 5, 5, -2, 9}, 1);
  const Tensor offsets = list({1, 4, 4, 5});
  const Tensor grad = cloud({3, 7, 6}, 1);
  const auto expect = [&](SegmentReduction reduce, const Values& right, const Values& gradient) {
    EXPECT_TRUE(is_close(segment_reduce(context, values, offsets, reduce), right));
    EXPECT_EQ(download(segment_reduce_backward(context, grad, values, offsets, reduce)), gradient);
  };
  expect(SegmentReduction::kSum, {11, 0, -2}, {0, 3, 3, 3, 6, 0});
  expect(SegmentReduction::kMean, {11.0 / 3, 0, -2}, {0, 1, 1, 1, 6, 0});
  expect(SegmentReduction::kMax, {5, 0, -2}, {0, 0, 3, 0, 6, 0});
  expect(SegmentReduction::kMin, {1, 0, -2}, {0, 3, 0, 0, 6, 0});
}

TEST_P(PointsTest, AHilbertCurveStepsFromEachCellToANeighbour) {
  Dims cells;
  for (int64_t i = 0; i < 512; ++i) cells.insert(cells.end(), {i / 64, i / 8 % 8, i % 8});
  const Tensor coords = upload_indices(context, cells, {512, 3});
  for (const Curve curve : {Curve::kHilbert, Curve::kHilbertTransposed}) {
    const Dims codes = download_indices(serialize(context, coords, curve, 3));
    Dims rows(512, -1);
    for (int64_t row = 0; row < 512; ++row) rows.at(codes[row]) = row;
    for (int64_t place = 1; place < 512; ++place) {
      int64_t steps = 0;
      for (int64_t axis = 0; axis < 3; ++axis)
        steps += std::abs(cells.at(3 * rows[place] + axis) - cells.at(3 * rows[place - 1] + axis));
      ASSERT_EQ(steps, 1) << place;
    }
  }
  const Tensor site = upload_indices(context, {1, 2, 1, 0}, {1, 4});
  EXPECT_EQ(download_indices(serialize(context, site, Curve::kZ)), Dims{0b1'100'010});
  EXPECT_EQ(download_indices(serialize(context, site, Curve::kZTransposed)), Dims{0b1'010'100});
}

TEST_P(PointsTest, ErrorsNameTheArgument) {
  const Tensor two = cloud({0, 0, 0, 1, 1, 1});
  EXPECT_ERROR(ValueError, "knn: k must be from 1 to", knn(context, two, two, 0));
  EXPECT_ERROR(ValueError, "knn: query_offsets must ascend, got 1 after 2",
               knn(context, two, two, 1, {list({0, 1, 1, 2}), list({0, 2, 1, 2})}));
  EXPECT_ERROR(ValueError, "radius must be 0 or more", radius_search(context, two, two, NAN, 1));
  EXPECT_ERROR(IndexError, "segment_reduce: offsets[1] is 3, but there are 2 rows",
               segment_reduce(context, two, list({0, 3}), SegmentReduction::kSum));
  EXPECT_ERROR(IndexError, "starts[0] is 2", farthest_points(context, two, {1}, {}, {2}));
  EXPECT_ERROR(IndexError, "coords has 4, which is outside a cube of depth 2",
               serialize(context, upload_indices(context, {0, 4, 0}, {1, 3}), Curve::kZ, 2));
}

SKERRY_TEST_ON(places(), PointsTest);

}  // namespace
}  // namespace skerry::testing
