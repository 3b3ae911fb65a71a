// From points and messages to a network's input, and to boxes.
#include <cmath>
#include <cstring>
#include <numeric>

#include "network/graphs.h"
#include "support/devices.h"
#include "support/errors.h"

namespace skerry::testing {
namespace {

using ::testing::ElementsAre;

class ScanTest : public OnDevice {
 protected:
  /// Its scores are its input.
  Network reader(const ScanSettings& scan) const {
    GraphWriter g(std::ssize(scan.fields), Dims(scan.axes.size(), 1));
    g.give(g.add("identity", {"input"}));
    return g.build(context).with_scan(scan);
  }

  /// A box for each voxel, whose score is its heat and whose label is 1 where y is above x.
  Network detector() const {
    return GraphWriter(R"({"version": 2, "dtype": "float32", "steps": [
      {"name": "sites", "op": "input_sites", "input": "coords", "shape": [1, 4, 4]},
      {"name": "x", "op": "input_rows", "inputs": ["sites"], "input": "features", "channels": 4},
      {"name": "boxes", "op": "columns", "inputs": ["x"], "indices": [0, 1, 2, 3, 3, 3, 3]},
      {"name": "scores", "op": "columns", "inputs": ["x"], "indices": [3]},
      {"name": "xy", "op": "columns", "inputs": ["x"], "indices": [0, 1]},
      {"name": "labels", "op": "argmax", "inputs": ["xy"], "group": 2}],
      "outputs": [{"name": "boxes", "value": "boxes", "kind": "rows"},
                  {"name": "scores", "value": "scores", "kind": "rows", "row_shape": []},
                  {"name": "labels", "value": "labels", "kind": "rows"}]})")
        .build(context)
        .with_scan(grid());
  }

  static ScanSettings grid() {
    return {
        .voxel_size = {1, 1, 4}, .bounds = {{0, 0, 0, 4, 4, 4}}, .fields = {"x", "y", "z", "heat"}};
  }

  Tensor cloud(const Values& points, int64_t columns = 4) const {
    return upload(context, points, {std::ssize(points) / columns, columns});
  }
};

/// Three in one voxel, which arrives first and is not the first site; one above the grid.
const Values kPoints{2.25, 1.5, 1, 10, 0.5, 0.5, 2,   20,  2.75, 1.5, 3,   30,  2.5, 1.25,
                     0,    40,  3, 3,  9,   50,  1.5, 0.5, 2,    NAN, 3.5, 0.5, 1,   60};

TEST_P(ScanTest, KeepsTheFirstPointsOfTheFirstVoxels) {
  ScanSettings scan = grid();
  scan.max_points_per_voxel = 2;
  scan.max_voxels = 2;
  const Voxels voxels = reader(scan).voxelize(context, cloud(kPoints));
  EXPECT_THAT(download(voxels.features), ElementsAre(2.5, 1.5, 2, 20, 0.5, 0.5, 2, 20));
  EXPECT_EQ(download_indices(voxels.coords), (Dims{0, 0, 1, 2, 0, 0, 0, 0}));
  EXPECT_EQ(download_indices(voxels.counts), (Dims{2, 1}));
  EXPECT_EQ(download_indices(voxels.point_to_voxel), (Dims{0, 1, 0, 0, -1, -1, -1}));
  EXPECT_EQ((Dims{voxels.num_not_finite, voxels.num_out_of_range, voxels.num_over_cap}),
            (Dims{1, 1, 2}));
  const NetworkInput input = reader(scan).input_for(context, cloud(kPoints));
  EXPECT_EQ(download_indices(input.coords), (Dims{0, 0, 0, 0, 0, 0, 1, 2}));
  EXPECT_EQ(input.shape, (Dims{1, 4, 4}));
}

TEST_P(ScanTest, RowsMayBePointsWithOneOfPadding) {
  ScanSettings scan = grid();
  scan.fields = {"heat", "x-mean", "z-mean", "x-centre", "z-centre", "one"};
  scan.max_points_per_voxel = 2;
  scan.max_voxels = 2;
  scan.rows = ScanRows::kPaddedPoints;
  const Voxels voxels = reader(scan).voxelize(context, cloud(kPoints));
  EXPECT_EQ(download(voxels.features),
            (Values{20, 0,     0,  0,     0,  1, 0,  0,    0, 0,    0, 0,
                    10, -0.25, -1, -0.25, -1, 1, 30, 0.25, 1, 0.25, 1, 1}));
  EXPECT_EQ(download_indices(voxels.coords),
            (Dims{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 0, 0, 1, 2}));
  EXPECT_EQ(download_indices(voxels.point_to_voxel), (Dims{2, 0, 3, 2, -1, -1, -1}));
}

TEST_P(ScanTest, APillarHasAnyHeightAndACropIncludesItsLimits) {
  ScanSettings scan = grid();
  scan.fields = {"z-centre", "|xyz-centre|"};
  scan.axes = "xy";
  scan.rows = ScanRows::kPoints;
  scan.crop = {{0.5, 0, -HUGE_VAL, 3.5, 4, HUGE_VAL}};
  scan.scan_columns = {"x", "y", "z", "ring"};
  const Network stored = Network::from_bytes(context, reader(scan).to_bytes());
  EXPECT_EQ(stored.scan().value().crop, scan.crop);
  const Voxels voxels = stored.voxelize(
      context, cloud({3.5, 0.5, 9, NAN, 0.5, 2.5, -1, 0, 0.25, 0.5, 2, 0, 3.75, 0.5, 2, 0}));
  EXPECT_THAT(download(voxels.features), ElementsAre(-3, 3, 7, 7));
  EXPECT_EQ(download_indices(voxels.coords), (Dims{0, 0, 2, 0, 3, 0}));
}

TEST_P(ScanTest, AScanIsClippedCentredScaledAndAnchored) {
  ScanSettings scan{.voxel_size = {1, 1, 1}, .fields = {"x", "z", "heat"}, .axes = "xyz"};
  scan.clip = {{-99, -99, -99, 14, 99, 99}};
  scan.centre = ScanCentre::kFloor;
  scan.scales = {1, 1, 0.5};
  scan.from_corner = true;
  GraphWriter g(3, {99, 99, 99});
  g.give(g.add("identity", {"input"}));
  const Network network = g.build(context).with_scan(scan);
  const Voxels voxels =
      network.voxelize(context, cloud({10, 1, 5, 8, NAN, 0, 0, 0, 30, 3, 7.5, 2}));
  EXPECT_THAT(download(voxels.features), ElementsAre(-2, 0, 4, 2, 2.5, 1));
  EXPECT_EQ(download_indices(voxels.coords), (Dims{0, 0, 0, 0, 0, 4, 2, 2}));
}

TEST_P(ScanTest, DetectsBestFirst) {
  const Network network = detector();
  const Detections found = network.detect(
      context,
      cloud({3, 3.5, 1, -2, 1, 2, 1, 5, 2, 0, 1, 5, NAN, 0, 0, 9, 0, 0, 1, 0, 3, 1, 1, -1}));
  EXPECT_THAT(download(found.scores), ElementsAre(5, 5, 0, -1, -2));
  EXPECT_EQ(download_indices(found.labels), (Dims{0, 1, 0, 0, 1}));
  EXPECT_THAT(download(found.boxes.select(1, 0)), ElementsAre(2, 1, 0, 3, 3));
  EXPECT_EQ(network.detect(context, cloud({})).boxes.shape(), (Dims{0, 7}));
  EXPECT_ERROR(ValueError, "columns x, y, z, heat, got 5",
               network.detect(context, cloud(Values(5), 5)));
  EXPECT_ERROR(ValueError, "call detect", network.label(context, cloud({})));
  EXPECT_ERROR(ValueError, "call label", reader(grid()).detect(context, cloud({})));
  EXPECT_ERROR(ValueError, "a detector needs bounds", network.with_scan({.voxel_size = {1, 1, 1}}));
}

/// Two rows of two points, big-endian and unaligned, with padding after each point and between
/// rows.
struct OddMessage {
  OddMessage() {
    const Values values{0.5, 1.5, 1, 7, 2.5, 0.5, 2, 300, NAN, 0, 0, 0, 3.5, 3.5, 3, 65535};
    for (int64_t i = 0; i < 4; ++i) {
      const int64_t at = 1 + i / 2 * 45 + i % 2 * 19;
      put(at + 11, static_cast<float>(values[4 * i]));
      put(at + 3, values[4 * i + 1]);
      put(at + 15, static_cast<int8_t>(values[4 * i + 2]));
      put(at + 1, static_cast<uint16_t>(values[4 * i + 3]));
    }
  }

  template <class T>
  void put(int64_t at, T value) {
    std::memcpy(&bytes[at], &value, sizeof(T));
    std::reverse(bytes.begin() + at, bytes.begin() + at + sizeof(T));
  }

  std::vector<std::byte> bytes = std::vector(1 + 45 + 38, std::byte{0xff});
  PointMessage message{std::span(bytes).subspan(1),
                       {{"Heat", 1, FieldType::kUInt16},
                        {"y", 3, FieldType::kFloat64},
                        {"x", 11, FieldType::kFloat32},
                        {"z", 15, FieldType::kInt8},
                        {"unread", 99, FieldType{77}}},
                       19,
                       2,
                       2,
                       45,
                       true};
};

TEST_P(ScanTest, ReadsAMessageAsItLies) {
  const OddMessage odd;
  const Detections found = detector().detect(context, odd.message);
  EXPECT_THAT(download(found.boxes.slice(1, {0, 4})),
              ElementsAre(3.5, 3.5, 3, 65535, 2.5, 0.5, 2, 300, 0.5, 1.5, 1, 7));
  EXPECT_THAT(reader(grid()).label(context, odd.message).to_vector<uint8_t>(),
              ElementsAre(3, 3, kUnlabelled, 3));
}

TEST_P(ScanTest, NoMessageIsReadOutOfBounds) {
  const Network network = detector();
  const OddMessage odd;
  const auto with = [&](auto change) {
    PointMessage message = odd.message;
    change(message);
    return network.detect(context, message).size();
  };
  EXPECT_ERROR(ValueError, "cut short", with([](auto& m) { m.data = m.data.subspan(1); }));
  EXPECT_ERROR(ValueError, "cut short", with([](auto& m) { m.row_step = INT64_MAX; }));
  EXPECT_ERROR(ValueError, "row_step must", with([](auto& m) { m.row_step = -45; }));
  EXPECT_ERROR(ValueError, "row_step must", with([](auto& m) { m.point_step = INT64_MAX; }));
  EXPECT_ERROR(ValueError, "point_step must", with([](auto& m) { m.point_step = 0; }));
  EXPECT_ERROR(ValueError, "fewer than", with([](auto& m) { m.width = m.height = INT64_MAX; }));
  EXPECT_ERROR(ValueError, "negative", with([](auto& m) { m.width = m.height = -2; }));
  EXPECT_ERROR(ValueError, "give its width", with([](auto& m) { m.width.reset(); }));
  EXPECT_ERROR(ValueError, "at offset 12", with([](auto& m) { m.fields[1].offset = 12; }));
  EXPECT_ERROR(ValueError, "at offset -1", with([](auto& m) { m.fields[1].offset = -1; }));
  EXPECT_ERROR(ValueError, "unknown type", with([](auto& m) { m.fields[0].type = FieldType{0}; }));
  EXPECT_ERROR(ValueError, "two fields", with([](auto& m) { m.fields[4].name = "x"; }));
  EXPECT_ERROR(ValueError, "reads x, y, z, heat, and the message has cold, y, x, z, unread",
               with([](auto& m) { m.fields[0].name = "cold"; }));
  EXPECT_EQ(with([](auto& m) { m.height = 0; }), 0);
}

TEST_P(ScanTest, AllocatesOnlyItsResultsInTheSteadyState) {
  const Context plain(device);
  const Network boxes = detector();
  const Network classes = reader(grid());
  const OddMessage odd;
  stream.synchronize();
  const auto allocations_of = [&](auto call) {
    call();
    const int64_t before = device.pool().stats().allocations;
    call();
    return device.pool().stats().allocations - before;
  };
  EXPECT_EQ(allocations_of([&] { boxes.detect(plain, odd.message); }), 3);
  EXPECT_EQ(allocations_of([&] { classes.label(plain, odd.message); }), 1);
  plain.stream().synchronize();
}

SKERRY_TEST_ON(places(), ScanTest);

}  // namespace
}  // namespace skerry::testing
