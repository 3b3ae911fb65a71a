// What a graph's typed values allow: sites that depend on features, points, and further inputs.
#include <cmath>

#include "network/graphs.h"
#include "skerry/dense/copy.h"
#include "support/devices.h"
#include "support/errors.h"

namespace skerry::testing {
namespace {

using ::testing::ElementsAre;

class TypedTest : public OnDevice {
 protected:
  Values as_numbers(const Tensor& tensor) const {
    return download(astype(context, tensor, DType::kFloat64));
  }
};

TEST_P(TypedTest, PrunedSitesKeepTheCallersOrder) {
  const Network network = pruning_graph().build(context);
  const Tensor features = upload(context, {5, -1, 2, NAN, 7, 3}, {6, 1});
  const Tensor coords = upload_sites(context, {{1, 4}, {0, 9}, {0, 3}, {0, 0}, {0, 8}, {0, 2}}, 1);
  const auto expect = [&](const NetworkOutputs& outputs) {
    EXPECT_THAT(download(outputs["y"].features), ElementsAre(5, 2, 7, 3));
    EXPECT_THAT(download_indices(outputs["y"].coords.value()), ElementsAre(1, 4, 0, 3, 0, 8, 0, 2));
    EXPECT_THAT(download(outputs["sums"].features), ElementsAre(5, 7, 5));
    EXPECT_EQ(outputs["mask"].features.shape(), Dims{6});
    EXPECT_THAT(as_numbers(outputs["mask"].features), ElementsAre(1, 0, 1, 0, 1, 1));
  };
  expect(network(context, features, coords));
  if (device != cpu()) expect(network.enqueue(context, {features, coords, {}, 2}, 6).wait(context));
  for (const int64_t count : {0, 1}) {
    const Slice some{1, 1 + count};
    EXPECT_EQ(
        network(context, features.slice(0, some), coords.slice(0, some))["sums"].features.size(),
        0);
  }
  EXPECT_EQ(network.reach(), Dims{1});
  EXPECT_EQ(network.outputs()[2].dtype, DType::kBool);
}

TEST_P(TypedTest, PointsAreAveragedInTheirCellsAndGetTheirRowsBack) {
  const GraphWriter g(R"({"version": 2, "dtype": "float32", "steps": [
    {"name": "points", "op": "input_length", "input": "coords"},
    {"name": "p", "op": "input_rows", "inputs": ["points"], "input": "coords", "channels": 2, "dtype": "float64"},
    {"name": "x", "op": "input_rows", "inputs": ["points"], "input": "features", "channels": 1},
    {"name": "field", "op": "field_sites", "inputs": ["p"], "stride": [2], "results": ["cells", "cell", "first"]},
    {"name": "means", "op": "pool_rows", "inputs": ["x", "cell"], "pooling": "mean"},
    {"name": "firsts", "op": "take", "inputs": ["x", "first"]},
    {"name": "found", "op": "find_cells", "inputs": ["p", "cells"], "stride": [2]},
    {"name": "back", "op": "take", "inputs": ["means", "found"]}],
    "outputs": [{"name": "firsts", "value": "firsts", "kind": "sparse"},
                {"name": "back", "value": "back", "kind": "rows"}]})");
  const Network network = g.build(context);
  const Tensor features = upload(context, {1, 2, 5, 4}, {4, 1});
  const auto points = [&](double last) {
    return upload(context, {0, 3.5, 0, -0.5, 0, 2, 0, last}, {4, 2});
  };
  const NetworkOutputs outputs = network(context, features, points(-2));
  EXPECT_THAT(download(outputs["firsts"].features), ElementsAre(1, 2));
  EXPECT_THAT(download_indices(outputs["firsts"].coords.value()), ElementsAre(0, 2, 0, -2));
  EXPECT_THAT(download(outputs["back"].features), ElementsAre(3, 3, 3, 3));
  EXPECT_THAT(download(network(context, features, points(0))["back"].features),
              ElementsAre(3, 2, 3, 4));
  EXPECT_ERROR(ValueError, "point 3 must be finite", network(context, features, points(NAN)));
  EXPECT_EQ(
      network(context, features.slice(0, {0, 0}), points(0).slice(0, {0, 0}))[0].features.size(),
      0);
}

TEST_P(TypedTest, FurtherInputsAreNamedAndChecked) {
  GraphWriter g(R"({"version": 2, "dtype": "float32", "steps": [
    {"name": "coords", "op": "input_sites", "input": "coords", "shape": [8]},
    {"name": "x", "op": "input_rows", "inputs": ["coords"], "input": "features", "channels": 2},
    {"name": "extra", "op": "input_rows", "inputs": ["coords"], "input": "extra", "channels": 1},
    {"name": "items", "op": "input_length", "input": "kind"},
    {"name": "kind", "op": "input_rows", "inputs": ["items"], "input": "kind", "channels": 1, "dtype": "int64"},
    {"name": "vectors", "op": "lookup", "inputs": ["kind"], "weight": "t0"},
    {"name": "item", "op": "batch_index", "inputs": ["coords", "items"]},
    {"name": "spread", "op": "take", "inputs": ["vectors", "item"]},
    {"name": "scaled", "op": "multiply", "inputs": ["x", "extra"]},
    {"name": "sum", "op": "add", "inputs": ["scaled", "spread"]},
    {"name": "best", "op": "argmax", "inputs": ["sum"], "group": 2}],
    "outputs": [{"name": "sum", "value": "sum", "kind": "rows"}, {"name": "best", "value": "best", "kind": "rows"}]})");
  g.keep(upload({}, {0, 10, 30, 20}, {2, 2}));
  const Network network = g.build(context);
  NetworkInput input{upload(context, {1, 2, 3, 4}, {2, 2}),
                     upload_sites(context, {{1, 0}, {0, 5}}, 1)};
  input.others["extra"] = upload(context, {2, -1}, {2});
  EXPECT_ERROR(TypeError, "the input 'kind' is missing", network(context, input));
  const auto with_kinds = [&](const Dims& kinds) {
    input.others["kind"] = upload_indices(context, kinds, {std::ssize(kinds)});
    return network(context, input);
  };
  EXPECT_THAT(download(with_kinds({0, 1})["sum"].features), ElementsAre(32, 24, -3, 6));
  EXPECT_THAT(download_indices(with_kinds({0, 1})["best"].features), ElementsAre(0, 1));
  EXPECT_ERROR(IndexError, "'kind' must have a row for each batch index", with_kinds({0}));
  EXPECT_ERROR(IndexError, "the id 2, and has 2 entries", with_kinds({0, 2}));
  input.others["extra"] = upload(context, {2}, {1});
  EXPECT_ERROR(ValueError, "extra must have shape [2, 1]", with_kinds({0, 1}));
  input.others["other"] = input.features;
  EXPECT_ERROR(TypeError, "there is no input 'other'", with_kinds({0, 1}));
}

TEST_P(TypedTest, EachInputKeepsItsOwnGridAndItsIntegers) {
  GraphWriter g(R"({"version": 2, "dtype": "float32", "steps": [
    {"name": "coords", "op": "input_sites", "input": "coords", "shape": [8]},
    {"name": "x", "op": "input_rows", "inputs": ["coords"], "input": "features", "channels": 1},
    {"name": "far", "op": "input_sites", "input": "far", "shape": [100]},
    {"name": "ids", "op": "input_rows", "inputs": ["far"], "input": "ids", "channels": 1, "dtype": "int64"},
    {"name": "odd", "op": "equal", "inputs": ["ids"], "threshold": 16777217}],
    "outputs": [{"name": "odd", "value": "odd", "kind": "rows"}]})");
  NetworkInput input{upload(context, {1}, {1, 1}), upload_sites(context, {{0, 0}}, 1), Dims{4}};
  input.others = {{"far", upload_sites(context, {{0, 99}, {0, 50}}, 1)},
                  {"ids", upload_indices(context, {16777216, 16777217}, {2})}};
  EXPECT_THAT(as_numbers(g.build(context)(context, input)[0].features), ElementsAre(0, 1));
  g.json["steps"][3]["input"] = "shape";
  EXPECT_ERROR(ValueError, "no input may be named 'shape'", g.build(context));
}

TEST_P(TypedTest, AGridFollowsTheCoordinatesWhichMayLiePastItsEdge) {
  GraphWriter g = pruning_graph();
  g.json["steps"][0].update({{"margin", {0}}, {"past_edge", true}});
  const Network network = g.build(context);
  const Tensor features = upload(context, {1, 2, 4}, {3, 1});
  const auto sums = [&](int64_t last, const std::optional<Dims>& shape = {}) {
    return network(context, features, upload_sites(context, {{0, 0}, {0, 3}, {0, last}}, 1),
                   shape)["sums"];
  };
  EXPECT_EQ(sums(4).shape, Dims{2});
  EXPECT_THAT(download(sums(4).features), ElementsAre(1, 2));
  EXPECT_THAT(download(sums(2).features), ElementsAre(1));
  EXPECT_THAT(download(sums(4, Dims{6}).features), ElementsAre(1, 2, 4));
  EXPECT_EQ(network.shape(), Dims{0});
  EXPECT_EQ(network.outputs()[1].shape, Dims{-1});
}

TEST_P(TypedTest, FeaturesPastTheRangeOfFloat16AreRightOrAnError) {
  GraphWriter g(1, {4});
  const auto times = [&](const std::string& x, double factor) {
    return g.add("linear", {x}, {{"weight", g.keep(upload({}, {factor}, {1, 1}))}});
  };
  g.give(times(times("input", 1024), 1.0 / 1024));
  const Network half = Network::from_bytes(context, g.build({}).to_bytes(), DType::kFloat16);
  const auto result = [&](double x) {
    return download(
        half(context, upload(context, {x}, {1, 1}), upload_sites(context, {{0, 0}}, 1))[0]
            .features)[0];
  };
  EXPECT_EQ(result(2), 2);
  EXPECT_TRUE(std::isnan(result(NAN)));
  if (device == cpu()) {
    EXPECT_EQ(result(100), 100);
  } else {
    EXPECT_ERROR(ValueError, "the largest float16", result(100));
  }
}

SKERRY_TEST_ON(places(), TypedTest);

}  // namespace
}  // namespace skerry::testing
