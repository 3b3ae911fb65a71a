// The steps of a point transformer, and the fusions that its blocks bring.
#include <cmath>
#include <numeric>

#include "network/graphs.h"
#include "skerry/points.h"
#include "support/devices.h"
#include "support/errors.h"

namespace skerry::testing {
namespace {

using ::testing::ElementsAre;

struct PatchCase {
  int64_t width;
  int64_t patch;
  bool shrinks = false;
  double scale = 0.25;
};

class PatchesTest : public OnDevice {
 protected:
  static constexpr int64_t kHeads = 2;

  /// `x` on `sites`, which have three axes. The last step is `y`.
  static GraphWriter graph_of(int64_t channels, const Json& steps) {
    GraphWriter g(R"({"version": 2, "dtype": "float32", "steps": [
      {"name": "sites", "op": "input_sites", "input": "coords", "shape": [9, 9, 9]},
      {"name": "x", "op": "input_rows", "inputs": ["sites"], "input": "features"}],
      "outputs": [{"name": "y", "value": "y", "kind": "rows"}]})");
    g.json["steps"][1]["channels"] = channels;
    for (const Json& step : steps) g.json["steps"].push_back(step);
    return g;
  }

  static GraphWriter attention_graph(const PatchCase& c) {
    Json steps = Json::parse(R"([
      {"name": "order", "op": "curve_order", "inputs": ["sites"], "order": "hilbert"},
      {"name": "y", "op": "patch_attention", "inputs": ["x", "order"]}])");
    steps[1].update(
        {{"heads", kHeads}, {"patch", c.patch}, {"scale", c.scale}, {"shrinks", c.shrinks}});
    return graph_of(3 * kHeads * c.width, steps);
  }

  /// Distinct and in no order. The second item has the first 11.
  std::vector<Dims> distinct_sites(int64_t count) {
    std::vector<Dims> all(729);
    for (int64_t i = 0; i < 729; ++i) all[i] = {0, i / 81, i / 9 % 9, i % 9};
    std::ranges::shuffle(all, random);
    all.resize(count);
    for (int64_t i = 0; i < 11; ++i) all[i][0] = 1;
    return all;
  }

  static Values attend(const PatchCase& c, const Values& x, const std::vector<Dims>& sites) {
    const int64_t count = std::ssize(sites);
    const int64_t channels = kHeads * c.width;
    const Dims codes = download_indices(serialize({}, upload_sites({}, sites, 3), Curve::kHilbert));
    Dims order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int64_t row) { return codes[row]; });
    const int64_t size = c.shrinks ? std::min<int64_t>(c.patch, 11) : c.patch;
    Values out(count * channels);
    for (int64_t i = 0; i < count * kHeads; ++i) {
      const int64_t place = i / kHeads;
      const int64_t start = place < count - 11 ? 0 : count - 11;
      const int64_t end =
          std::min(start + ((place - start) / size + 1) * size, start == 0 ? count - 11 : count);
      const auto part = [&](int64_t at, int64_t which) {
        return &x[(3 * order[at] + which) * channels + i % kHeads * c.width];
      };
      Values scores;
      for (int64_t key = std::max(start, end - size); key < end; ++key) {
        const double* q = part(place, 0);
        scores.push_back(c.scale * std::inner_product(q, q + c.width, part(key, 1), 0.0));
      }
      const double top = std::ranges::max(scores);
      for (double& score : scores) score = std::exp(score - top);
      const double total = std::accumulate(scores.begin(), scores.end(), 0.0);
      for (int64_t j = 0; j < std::ssize(scores) * c.width; ++j) {
        out[order[place] * channels + i % kHeads * c.width + j % c.width] +=
            scores[j / c.width] / total *
            part(end - std::ssize(scores) + j / c.width, 2)[j % c.width];
      }
    }
    return out;
  }

  Random random{1};
};

TEST_P(PatchesTest, AttentionMatchesAPlainSoftmaxInEachPatch) {
  const std::vector<Dims> sites = distinct_sites(device == cpu() ? 300 : 60);
  // The last has scores whose exponentials leave float32's range.
  for (const PatchCase& c : {PatchCase{16, 128}, {18, 37}, {3, 16, true}, {16, 75, false, 16}}) {
    const Dims shape{std::ssize(sites), 3 * kHeads * c.width};
    const Values x = random_values(random, shape[0] * shape[1], DType::kBFloat16);
    const NetworkInput input{upload(context, x, shape), upload_sites(context, sites, 3)};
    const Network network = attention_graph(c).build(context);
    const Values right = attend(c, x, sites);
    for_each_simd_target(device, [&] {
      const Tensor out =
          same_bits_every_way(device, [&] { return run(context, network, input)[0].features; });
      EXPECT_TRUE(is_close(out, right, 1e-5)) << c.width;
    });
    const Network rounded = Network::from_bytes(context, network.to_bytes(), DType::kBFloat16);
    EXPECT_TRUE(
        is_close(run(context, rounded, input)[0].features, right, c.scale > 1 ? 0.1 : 0.01));
  }
}

TEST_P(PatchesTest, AttentionTakesNoSitesAndHasNoReach) {
  const Network network = attention_graph({4, 8}).build(context);
  EXPECT_EQ(network(context, upload(context, {}, {0, 24}), upload_sites(context, {}, 3))[0]
                .features.shape(),
            (Dims{0, 8}));
  EXPECT_ERROR(ValueError, "'order' depends on where all sites lie", network.reach());
}

TEST_P(PatchesTest, HeadsAreTurnedByTheirCoordinates) {
  const Network network = graph_of(7, Json::parse(R"([
    {"name": "y", "op": "rotate_heads", "inputs": ["x"], "heads": 1, "frequencies": [0.5]}])"))
                              .build(context);
  const Tensor out = network(context, upload(context, {1, 0, 0, 1, 3, 4, 5}, {1, 7}),
                             upload_sites(context, {{0, 2, 4, 0}}, 3))[0]
                         .features;
  EXPECT_TRUE(is_close(out, {std::cos(1), std::sin(1), -std::sin(2), std::cos(2), 3, 4, 5}));
}

TEST_P(PatchesTest, CellsMayStartAtTheLowestSite) {
  const auto sums = [&](bool from_lowest) {
    Json steps = Json::parse(R"([
      {"name": "merge", "op": "merge_sites", "inputs": ["sites"], "cell": [2, 2, 2], "results": ["cells", "index"]},
      {"name": "sums", "op": "pool_rows", "inputs": ["x", "index"], "pooling": "sum"},
      {"name": "y", "op": "take", "inputs": ["sums", "index"]}])");
    steps[0]["from_lowest"] = from_lowest;
    const Tensor sites = upload_sites(context, {{0, 1, 4, 4}, {0, 2, 4, 5}, {0, 3, 5, 4}}, 3);
    return download(graph_of(1, steps)
                        .build(context)(context, upload(context, {1, 2, 4}, {3, 1}), sites)[0]
                        .features);
  };
  EXPECT_THAT(sums(false), ElementsAre(1, 6, 6));
  EXPECT_THAT(sums(true), ElementsAre(3, 3, 4));
}

// Giving every step as an output leaves nothing to fuse. The small scale leaves much excess.
TEST_P(PatchesTest, AFusedBlockGivesWhatItsStepsGiveOneByOne) {
  for (const auto& [channels, group] : {std::pair<int64_t, int64_t>{40, 40}, {32, 8}}) {
    constexpr int64_t kHidden = 136;
    GraphWriter g(channels, {16, 12});
    const auto quantize = [&](const std::string& step, int64_t width) {
      const Tensor scales = upload({}, Values(width, 1.0 / 64), {width});
      return g.add("quantize", {step}, {{"scale", g.keep(scales)}, {"signed", true}});
    };
    const auto norm = [&](const std::string& step, int64_t width, int64_t size) {
      return g.norm(g.add("layer_norm", {step}, {{"group", size}, {"epsilon", 1e-5}}), width);
    };
    std::vector<int8_t> weight(channels * kHidden);
    for (int8_t& code : weight) code = static_cast<int8_t>(random_int(random, -60, 60));
    const Json layer{{"weight", g.keep(Tensor::from_values({}, weight, {channels, kHidden}))},
                     {"scale", g.random_tensor({kHidden}, 1.0 / 8192)}};
    const auto sum = g.add("add", {norm("input", channels, group), "input"});
    const auto wide = g.add("linear", {quantize(norm(sum, channels, group), channels)}, layer);
    g.give(quantize(g.add("gelu", {g.norm(wide, kHidden)}), kHidden));
    const NetworkInput input = random_input(context, device == cpu() ? 600 : 20, channels);
    const NetworkOutput fused = run(context, g.build(context), input)[0];
    g.json.erase("outputs");
    for (const Json& step : Json(g.json["steps"])) g.give(step["name"]);
    EXPECT_TRUE(is_close(fused.features,
                         download(run(context, g.build(context), input)[fused.name].features),
                         1e-3));
  }
}

SKERRY_TEST_ON(places(), PatchesTest);

}  // namespace
}  // namespace skerry::testing
