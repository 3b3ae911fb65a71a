#include "skerry/boxes.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "support/devices.h"
#include "support/errors.h"
#include "support/values.h"

namespace skerry::testing {
namespace {

using ::testing::ElementsAre;

class BoxesTest : public OnDevice {
 protected:
  Tensor rows(const Values& values, int64_t columns = 7) const {
    return upload(context, values, {std::ssize(values) / columns, columns});
  }

  static Values scattered(Random& random, int64_t count) {
    Values values = random_values(random, 7 * count, DType::kFloat32);
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      if (i % 7 < 2) values[i] *= 4;
      if (i % 7 >= 3 && i % 7 < 6) values[i] = 2 + std::abs(values[i]);
    }
    return values;
  }
};

TEST_P(BoxesTest, OverlapsMatchHandWorkedOnes) {
  const Tensor square = rows({0, 0, 0, 2, 2, 2, 0});
  const Tensor others = rows({0, 0, 0, 2, 2, 2, std::numbers::pi / 4,  // An octagon is shared.
                              1, 1, 1, 2, 2, 2, 0,                     // A corner.
                              2, 0, 0, 2, 2, 2, 0,                     // A face.
                              0, 0, 0, 1, 1, 1, 1});
  const double octagon = 8 * (std::numbers::sqrt2 - 1);
  EXPECT_TRUE(is_close(box_overlap(context, square, others), {octagon, 1, 0, 1}));
  for (const Layout layout : kOddLayouts) {
    EXPECT_TRUE(is_close(box_iou(context, square, relaid(context, others, layout), BoxMode::k3d),
                         {octagon / (8 - octagon), 1.0 / 15, 0, 1.0 / 8}));
  }
  EXPECT_THAT(download(box_iou(context, others, others, BoxMode::kBev, true)),
              ElementsAre(1, 1, 1, 1));
}

TEST_P(BoxesTest, NmsIsTheGreedyRuleOverTheIous) {
  constexpr int64_t kCount = 300;
  Random random(1);
  const Tensor boxes = rows(scattered(random, kCount));
  Values scores(kCount);
  for (double& score : scores) score = static_cast<double>(random_int(random, -9, 9));
  Dims order(kCount);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t row) { return scores[row]; });
  scores[order.front()] = NAN;
  order.erase(order.begin());

  const Values ious = download(box_iou(context, boxes, boxes));
  Dims expected;
  for (const int64_t row : order) {
    const auto removes = [&](int64_t kept) { return ious[kept * kCount + row] > 0.1; };
    if (std::ranges::none_of(expected, removes)) expected.push_back(row);
  }
  ASSERT_GT(expected.size(), 20);
  const Tensor ranks = upload(context, scores, {kCount});
  EXPECT_EQ(download_indices(nms(context, boxes, ranks, 0.1)), expected);
  expected.resize(5);
  EXPECT_EQ(download_indices(nms(context, boxes, ranks, 0.1, {.limit = 5})), expected);
}

TEST_P(BoxesTest, PointsAreInTheFirstBoxThatHoldsThem) {
  constexpr int64_t kBoxes = 70;
  constexpr int64_t kPoints = 200;
  Random random(2);
  const Values boxes = scattered(random, kBoxes);
  const Values points = scattered(random, kPoints);
  Values each;
  Dims first(kPoints, -1);
  for (int64_t i = 0; i < kPoints * kBoxes; ++i) {
    const double* point = &points[i / kBoxes * 7];
    const double* box = &boxes[i % kBoxes * 7];
    const double distance = std::hypot(point[0] - box[0], point[1] - box[1]);
    const double angle = std::atan2(point[1] - box[1], point[0] - box[0]) - box[6];
    const bool is_inside = std::abs(distance * std::cos(angle)) <= box[3] / 2 &&
                           std::abs(distance * std::sin(angle)) <= box[4] / 2 &&
                           std::abs(point[2] - box[2]) <= box[5] / 2;
    each.push_back(is_inside ? 1 : 0);
    if (is_inside && first[i / kBoxes] < 0) first[i / kBoxes] = i % kBoxes;
  }
  EXPECT_EQ(download(points_in_each_box(context, rows(points), rows(boxes))), each);
  for (const Layout layout : kOddLayouts) {
    const Tensor cloud = relaid(context, rows(points), layout);
    EXPECT_EQ(download_indices(points_in_boxes(context, cloud, rows(boxes))), first);
  }
}

TEST_P(BoxesTest, TakesNoBoxesAndRefusesNarrowOnes) {
  const Tensor none = rows({});
  EXPECT_EQ(nms(context, none, upload(context, {}, {0}), 0.5).size(), 0);
  EXPECT_THAT(download_indices(points_in_boxes(context, rows({0, 0, 0}, 3), none)),
              ElementsAre(-1));
  EXPECT_ERROR(ValueError, "box_iou: b must have at least 7 columns, got shape [1, 3]",
               box_iou(context, none, rows({0, 0, 0}, 3)));
}

SKERRY_TEST_ON(places(), BoxesTest);

}  // namespace
}  // namespace skerry::testing
