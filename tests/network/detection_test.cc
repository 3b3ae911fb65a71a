// The steps from a head's scores to its boxes. Python's tests compare the CPU with the layers.
#include <cmath>

#include "network/graphs.h"
#include "support/devices.h"
#include "support/errors.h"

namespace skerry::testing {
namespace {

constexpr int64_t kHeadChannels = 18;

/// The input's first channels are the scores of two anchors and two classes, and the rest are their
/// codes. A centre head reads some of the same.
GraphWriter detector_graph(bool is_on_map, const Json& picking = Json::object()) {
  GraphWriter g(R"({"version": 2, "dtype": "float32", "steps": [
    {"name": "coords", "op": "input_sites", "input": "coords", "shape": [5, 6]},
    {"name": "x", "op": "input_rows", "inputs": ["coords"], "input": "features", "channels": 18},
    {"name": "map", "op": "map_cells", "inputs": ["coords"], "axes": [0, 1]},
    {"name": "head", "op": "to_map", "inputs": ["x", "map"], "axes": [0, 1]},
    {"name": "logits", "op": "columns", "inputs": ["head"], "indices": [0, 1, 2, 3]},
    {"name": "pick", "op": "candidates", "inputs": ["logits"], "anchors": 2, "labels": [0, 1, 0, 1],
     "classes": "best", "anchor_major": false, "logits": true, "top_k": 12, "min_score": 0.5,
     "results": ["cells", "list", "index", "scores", "labels", "items", "anchors"]},
    {"name": "read", "op": "rows_at", "inputs": ["head", "cells"]},
    {"name": "codes", "op": "columns", "inputs": ["read"],
     "indices": [4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17]},
    {"name": "bins", "op": "columns", "inputs": ["read"], "indices": [4, 5, 6, 7]},
    {"name": "anchored", "op": "decode_anchors", "inputs": ["index", "anchors", "codes", "bins"],
     "anchors": [0, 0, 0, 4, 3, 2, 0, 0, 0, 0, 1, 1, 1, 1], "cell_size": [1, 2, 1, 2],
     "coder": "residual", "direction_offset": 0.75, "direction_limit_offset": 0},
    {"name": "offsets", "op": "columns", "inputs": ["read"], "indices": [4, 5, 6, 7, 8, 9, 10, 11]},
    {"name": "centred", "op": "decode_centers", "inputs": ["index", "offsets"],
     "cell_size": [1, 2], "origin": [0, 0], "sine_first": false, "log_sizes": true},
    {"name": "iou", "op": "columns", "inputs": ["read"], "indices": [12]},
    {"name": "rectified", "op": "rectify_scores", "inputs": ["index", "iou", "scores", "labels"],
     "weights": [0.25, 0.5]},
    {"name": "select", "op": "select_boxes", "inputs": ["centred", "rectified", "labels", "items"],
     "min_score": [0.1], "range": [0, 0, -9, 9, 9, 9], "limit": 5,
     "results": ["few", "b", "s", "l", "i"]},
    {"name": "nms", "op": "nms", "mode": "bev", "per_class": true, "threshold": [0.1, 0.3],
     "pre_limit": [9], "post_limit": [4, 6],
     "inputs": ["anchored", "scores", "labels", "items", "b", "s", "l", "i"],
     "results": ["kept", "boxes", "best", "classes", "batch"]}],
    "outputs": [{"name": "boxes", "value": "boxes", "kind": "rows"},
                {"name": "scores", "value": "best", "kind": "rows", "row_shape": []},
                {"name": "labels", "value": "classes", "kind": "rows", "row_shape": []},
                {"name": "items", "value": "batch", "kind": "rows", "row_shape": []}]})");
  Json& steps = g.json["steps"];
  if (!is_on_map) steps[3] = {{"name", "head"}, {"op", "identity"}, {"inputs", Json::array({"x"})}};
  steps[5].update(picking);
  return g;
}

/// Two batch items, whose scores often tie. Rows past `count` are padding.
NetworkInput head_input(const Context& context, int64_t count, int64_t rows) {
  Random random(count);
  Values features = random_values(random, count * kHeadChannels, DType::kFloat32);
  for (size_t i = 0; i < features.size(); ++i)
    features[i] = i % kHeadChannels < 4 ? std::round(features[i]) : features[i] / 2;
  features.resize(rows * kHeadChannels, NAN);
  std::vector<Dims> sites = random_sites(random, count, {5, 6});
  sites.resize(rows, {-1, -1, -1});
  return {upload(context, features, {rows, kHeadChannels}), upload_sites(context, sites), {}, 2};
}

void expect_same_boxes(const NetworkOutputs& found, const NetworkOutputs& expected) {
  for (size_t i = 0; i < 2; ++i)
    EXPECT_TRUE(is_close(found[i].features, download(expected[i].features)));
  for (size_t i = 2; i < 4; ++i)
    EXPECT_EQ(download_indices(found[i].features), download_indices(expected[i].features));
}

class DetectionTest : public OnDevice {};

TEST_P(DetectionTest, DecodesACellAsWorkedByHand) {
  Values features(kHeadChannels, 0);
  features[1] = std::log(3);  // A score of 3/4 for the second class of the first anchor.
  features[2] = features[3] = -1;
  features[4] = 0.25;
  features[5] = 0.5;  // The second direction bin wins.
  const NetworkInput input{upload(context, features, {1, kHeadChannels}),
                           upload_sites(context, {{1, 3, 2}})};
  for (const bool is_on_map : {false, true}) {
    const Network network = detector_graph(is_on_map, {{"min_score", 0.6}}).build(context);
    const NetworkOutputs found = network(context, input);
    EXPECT_TRUE(is_close(found[0].features, {3.25, 8.5, 0, 4, 3, 2, 2 * M_PI,  // From the anchor.
                                             2.25, 7, 0, 1, 1, 1, 0}));        // From the centre.
    EXPECT_TRUE(is_close(found[1].features, {0.75, std::sqrt(0.75 * 0.5)}));
    EXPECT_EQ(download_indices(found[2].features), (Dims{1, 1}));
    EXPECT_EQ(download_indices(found[3].features), (Dims{1, 1}));
  }
}

TEST_P(DetectionTest, GivesTheCpusBoxesWithOrWithoutAWait) {
  for (const bool is_on_map : {false, true}) {
    for (const std::string classes : {"best", "each", "all"}) {
      const GraphWriter g =
          detector_graph(is_on_map, {{"classes", classes}, {"anchor_major", classes == "each"}});
      const Network network = g.build(context);
      for (const int64_t count : {0, 25}) {
        SCOPED_TRACE(::testing::Message() << is_on_map << " " << classes << " " << count);
        const NetworkOutputs expected = g.build({})({}, head_input({}, count, count));
        EXPECT_EQ(expected[0].features.size() > 0, is_on_map || count > 0);
        expect_same_boxes(network(context, head_input(context, count, count)), expected);
        if (device == cpu()) continue;
        const QueuedRun queued =
            network.enqueue(context, head_input(context, count, count + 3), 64);
        expect_same_boxes(queued.wait(context), expected);
      }
    }
  }
}

SKERRY_TEST_ON(places(), DetectionTest);

class QueuedDetectionTest : public OnDevice {};

TEST_P(QueuedDetectionTest, TooManyCandidatesLeaveNoUsableBox) {
  const Network network = detector_graph(true).build(context);
  const QueuedRun cut = network.enqueue(context, head_input(context, 0, 1), 20);
  EXPECT_ERROR(ValueError, "'pick' has 24 boxes, but the capacity is 20", cut.wait(context));
  for (size_t i = 0; i < 2; ++i) {
    const Values values = download(cut.padded()[i].features);
    EXPECT_FALSE(values.empty());
    EXPECT_THAT(values, ::testing::Each(::testing::IsNan()));
  }
}

SKERRY_TEST_ON(gpu_places(), QueuedDetectionTest);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(QueuedDetectionTest);

/// Each field in turn gets each odd value, and each input each other name.
TEST(DetectionGraphTest, ASpoiltGraphIsRefusedOrRuns) {
  const Json odd_values = Json::parse(R"([0, -1, 3, 1e300, 9223372036854775807, "all", [], [0],
    [-1e300, 1e300], [2147483647], [65535, 65535, 9, 9], [0, 0, 0, 0, 0, 0, 0]])");
  const NetworkInput input = head_input({}, 9, 9);
  const GraphWriter sound = detector_graph(false);
  int refused = 0;
  const auto attempt = [&](size_t step, const std::string& path, const Json& value) {
    GraphWriter g = sound;
    g.json["steps"][step][Json::json_pointer(path)] = value;
    try {
      const NetworkOutputs found = g.build({})({}, input);
      EXPECT_THAT(download(found[0].features),
                  ::testing::Not(::testing::Contains(::testing::IsNan())));
    } catch (const ValueError&) {
      ++refused;
    }
  };
  for (const size_t step : {5, 9, 11, 13, 14, 15}) {
    const Json& fields = sound.json["steps"][step];
    for (const auto& field : fields.items()) {
      if (field.value().is_string() || field.value().is_boolean()) continue;
      for (const Json& value : odd_values) attempt(step, "/" + field.key(), value);
    }
    for (size_t i = 0; i < fields["inputs"].size(); ++i) {
      for (const char* name : {"x", "cells", "index", "scores", "labels", "items", "read", "l"})
        attempt(step, "/inputs/" + std::to_string(i), name);
    }
  }
  EXPECT_GT(refused, 300);
}

}  // namespace
}  // namespace skerry::testing
