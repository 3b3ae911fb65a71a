// Dense layers on maps, against a plain computation of every cell.
#include "network/format/graph_json.h"
#include "network/map_graphs.h"
#include "network/passes/passes.h"
#include "skerry/dense/copy.h"
#include "support/devices.h"
#include "support/errors.h"

namespace skerry::testing {
namespace {

class MapsTest : public OnDevice {
 protected:
  /// The emulator is slow, and has no tiles to cover.
  int64_t size(int64_t on_cpu, int64_t on_gpu) const { return device == cpu() ? on_cpu : on_gpu; }

  /// Two levels with a residual block, as in a detector's neck.
  Picture neck(MapWriter& g) const {
    const int64_t wide = size(19, 3);
    const Picture top = g.relu(g.conv(g.start, wide));
    const Picture block = g.relu(g.sum(g.conv(top, wide), top));
    const Picture low = g.relu(g.conv(g.conv(block, size(32, 2), {3, 2, 1}), size(70, 2)));
    return g.sum(g.relu(g.conv(low, wide, {2, 2, 0, true})), block);
  }

  MapWriter writer(int64_t batch = 2) const {
    const Dims shape{2, size(26, 10), size(38, 8)};
    return {blots(shape, batch, size(48, 4)), size(8, 1), shape, batch};
  }

  Tensor result(const MapWriter& g, const Network& network) const {
    return network(context, g.input(context))[0].features;
  }
};

TEST_P(MapsTest, GiveWhatEveryCellWould) {
  const Dims shape{2, size(14, 6), size(22, 4)};
  std::vector<Dims> all(shape[1] * shape[2]);
  for (int64_t i = 0; i < std::ssize(all); ++i) all[i] = {0, i % 2, i / shape[2], i % shape[2]};
  for (MapWriter g :
       {writer(), MapWriter({}, size(8, 1), shape), MapWriter(all, size(8, 1), shape)}) {
    const Picture expected = neck(g);
    g.give(expected);
    const Network network = g.build(context);
    for_each_simd_target(device,
                         [&] { EXPECT_TRUE(is_close(result(g, network), expected.values)); });
  }
}

TEST_P(MapsTest, AreRepeatableAndCanBeQueued) {
  MapWriter g = writer();
  g.give(neck(g));
  const Network network = g.build(context);
  if (device == cpu()) {
    same_bits_every_way(device, [&] { return result(g, network); });
    return;
  }
  EXPECT_EQ(download(network.enqueue(context, g.input(context), 8).wait(context)[0].features),
            download(result(g, network)));
}

TEST_P(MapsTest, TheBackgroundIsComputedOnce) {
  MapWriter g({{0, 0, 20, 30}}, 1, {1, 40, 60});
  g.give(g.conv(g.conv(g.start, 1), 1));
  std::vector<int64_t> rows;
  for (const StepProfile& step : g.build(context).profile(context, g.input(context), 1).steps) {
    if (step.op == "conv") rows.push_back(step.sites);
  }
  // As many rows for the border's kinds of cell as for the site's reach.
  EXPECT_THAT(rows, ::testing::ElementsAre(9 + 9, 25 + 25));
}

TEST_P(MapsTest, AValueThatIsNotFiniteReachesOnlyItsWindow) {
  MapWriter g = writer(1);
  g.features[5] = NAN;
  g.features.back() = INFINITY;
  g.fill_start();
  const Picture expected = g.conv(g.start, 2);
  g.give(expected);
  const Values values = download(result(g, g.build(context)));
  for (size_t i = 0; i < values.size(); ++i) {
    if (std::isfinite(expected.values[i])) {
      ASSERT_NEAR(values[i], expected.values[i], 1e-4) << i;
    } else {
      ASSERT_THAT(values[i], ::testing::NanSensitiveDoubleEq(expected.values[i])) << i;
    }
  }
}

// The baseline target and a GPU have no tiles for codes.
TEST_P(MapsTest, CodesGiveTheSameBitsWithAndWithoutTiles) {
  MapWriter g = writer();
  g.give(neck(g));
  const std::vector<std::byte> file =
      g.build({}).quantized({}, std::vector{g.input({})}, 1).to_bytes();
  for (size_t i = 0; i < g.features.size(); i += 37) g.features[i] *= 8;  // Past the codes' range.
  const Values real = download(g.build({})({}, g.input({}))[0].features);
  const Values first = download(Network::from_bytes({}, file)({}, g.input({}))[0].features);
  for_each_simd_target(device, [&] {
    const Tensor got = result(g, Network::from_bytes(context, file));
    EXPECT_EQ(download(got), first);
    EXPECT_TRUE(is_close(got, real, 0.1));
  });
}

TEST_P(MapsTest, AHeadIsEvaluatedOnlyWhereItIsRead) {
  MapWriter g({{0, 0, 1, 1}, {0, 0, 4, 6}, {1, 0, 7, 0}}, 2, {1, 8, 9}, 2);
  const Picture shared = g.relu(g.conv(g.start, 2));
  Picture head = g.conv(g.relu(g.conv(shared, 2)), 1);
  g.give(shared);
  const auto wanted = g.add("input_sites", {}, {{"input", "wanted"}, {"shape", {8, 9}}});
  g.give_value(g.add("rows_at", {head.step, wanted}), "rows");
  const Weights weights(g.tensors);
  const nn::Graph graph =
      nn::evaluate_where_read(nn::read_graph(g.json.dump(), nn::source_of(weights)));
  std::vector<bool> is_on_map;
  for (const nn::Node& node : graph.nodes) {
    if (node.label == "conv")
      is_on_map.push_back(graph.is<nn::MapType>(graph.domain_of(node.results[0])));
  }
  EXPECT_THAT(is_on_map, ::testing::ElementsAre(true, false, false));

  NetworkInput input = g.input(context);
  const std::vector<Dims> cells{{1, 7, 8}, {0, 0, 0}, {0, 4, 5}, {0, 4, 5}, {1, 3, 3}};
  input.others["wanted"] = upload_sites(context, cells);
  Values expected;
  for (const Dims& cell : cells) expected.push_back(head.at(cell[0], cell[1], cell[2], 0));
  EXPECT_TRUE(is_close(g.build(context)(context, input)[1].features, expected));
}

TEST_P(MapsTest, RefuseWhatDoesNotFit) {
  MapWriter g({{0, 0, 1, 1}}, 1, {2, 4, 4});
  g.give(g.conv(g.start, 1));
  NetworkInput input = g.input(context);
  input.shape = {3, 4, 4};
  EXPECT_ERROR(ValueError, "folds 2 layers", g.build(context)(context, input));
  input.shape = {2, 60000, 60000};
  EXPECT_ERROR(ValueError, "pass the limit", g.build(context)(context, input));
  EXPECT_ERROR(ValueError, "cannot be tiled", g.build(context).reach());
  g.json["steps"][0]["fixed_shape"] = true;
  input.shape = {2, 4, 5};
  EXPECT_ERROR(ValueError, "only on the grid [2, 4, 4]", g.build(context)(context, input));
  g.add("union_cells", {g.start.map, g.conv(g.start, 1, {2, 2, 0}).map});
  EXPECT_ERROR(ValueError, "grids of [4, 4] and [2, 2]", g.build(context));
}

SKERRY_TEST_ON(places(), MapsTest);

}  // namespace
}  // namespace skerry::testing
