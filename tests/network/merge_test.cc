// `merge_sites` with `pool_rows` and `take`, in plain runs and in queued ones.
#include <cmath>

#include "network/graphs.h"
#include "support/devices.h"
#include "support/errors.h"

#if __has_include("emulator/control.h")
#include "emulator/control.h"
#endif

namespace skerry::testing {
namespace {

using ::testing::ElementsAre;

class MergeTest : public OnDevice {
 protected:
  /// One channel `x` on `sites`, and then `steps`, of which the last is the output.
  Network network_of(const Json& grid, std::string_view steps) const {
    GraphWriter g(R"({"version": 2, "dtype": "float32", "steps": [
      {"name": "sites", "op": "input_sites", "input": "coords"},
      {"name": "x", "op": "input_rows", "inputs": ["sites"], "input": "features", "channels": 1}]})");
    g.json["steps"][0].update(grid);
    for (const Json& step : Json::parse(steps)) g.json["steps"].push_back(step);
    g.json["outputs"] = {{{"name", "y"}, {"value", "y"}, {"kind", "sparse"}}};
    return g.build(context);
  }

  QueuedRun enqueue(const Network& network, Values features, std::vector<Dims> sites,
                    int64_t capacity) const {
    features.insert(features.end(), 2, NAN);
    sites.insert(sites.end(), 2, {-1, 1, 1});
    const NetworkInput input{
        upload(context, features, {std::ssize(features), 1}), upload_sites(context, sites), {}, 2};
#if __has_include("emulator/control.h")
    emulator::take_counts();
#endif
    QueuedRun queued = network.enqueue(context, input, capacity);
#if __has_include("emulator/control.h")
    EXPECT_EQ(emulator::take_counts().waits, 0);
#endif
    return queued;
  }

  /// On a GPU, a queued run must agree.
  NetworkOutput result_of(const Network& network, const Values& features,
                          const std::vector<Dims>& sites) const {
    NetworkOutput plain = network(context, upload(context, features, {std::ssize(features), 1}),
                                  upload_sites(context, sites))[0];
    if (device == cpu()) return plain;
    const NetworkOutput queued = enqueue(network, features, sites, 16).wait(context)[0];
    const Slice real{0, network.outputs()[0].on_input_sites ? std::ssize(sites) : INT64_MAX};
    EXPECT_EQ(download(queued.features.slice(0, real)), download(plain.features));
    EXPECT_EQ(download_indices(queued.coords.value().slice(0, real)),
              download_indices(plain.coords.value()));
    return plain;
  }

  const Values features_{-4, 2, -1, 8, -6};
  const std::vector<Dims> sites_{{0, 3, 2}, {1, 0, 0}, {0, 3, 2}, {0, 1, 2}, {0, 3, 2}};
};

TEST_P(MergeTest, PoolsRepeatedSitesAndReadsThemBack) {
  const Network network = network_of({{"shape", {4, 4}}}, R"([
    {"name": "merge", "op": "merge_sites", "inputs": ["sites"], "results": ["distinct", "index"]},
    {"name": "top", "op": "pool_rows", "inputs": ["x", "index"], "pooling": "max"},
    {"name": "y", "op": "take", "inputs": ["top", "index"]}])");
  EXPECT_THAT(download(result_of(network, features_, sites_).features),
              ElementsAre(-1, 2, -1, 8, -1));
  EXPECT_EQ(result_of(network, {}, {}).features.size(), 0);
  EXPECT_EQ(network.reach(), (Dims{0, 0}));
  if (device == cpu()) return;
  EXPECT_ERROR(ValueError, "'merge' has 3 sites, but the capacity is 2",
               enqueue(network, features_, sites_, 2).wait(context));
}

TEST_P(MergeTest, SumsLevelsOnSomeOfTheirAxes) {
  const Network network = network_of({{"shape", {4, 4}}}, R"([
    {"name": "halves", "op": "window_sites", "inputs": ["sites"], "kind": "regular", "kernel": [2, 2], "stride": [2, 2]},
    {"name": "pairs", "op": "window_pairs", "inputs": ["sites", "halves"], "kind": "regular", "kernel": [2, 2], "stride": [2, 2]},
    {"name": "coarse", "op": "sum_pool", "inputs": ["x", "pairs"]},
    {"name": "merge", "op": "merge_sites", "inputs": ["sites", "halves"], "axes": [1], "scales": [1, 2],
     "results": ["line", "first", "second"]},
    {"name": "a", "op": "pool_rows", "inputs": ["x", "first"], "pooling": "mean"},
    {"name": "b", "op": "pool_rows", "inputs": ["coarse", "second"], "pooling": "sum"},
    {"name": "y", "op": "add", "inputs": ["a", "b"]}])");
  const NetworkOutput sum =
      result_of(network, {1, 2, 4, 8}, {{0, 3, 3}, {1, 0, 0}, {0, 0, 3}, {0, 1, 0}});
  EXPECT_EQ(download_indices(sum.coords.value()), (Dims{0, 0, 0, 2, 0, 3, 1, 0}));
  EXPECT_THAT(download(sum.features), ElementsAre(16, 5, 2.5, 4));
  EXPECT_EQ(sum.shape, Dims{4});
  EXPECT_ERROR(ValueError, "cannot be tiled", network.reach());
}

TEST_P(MergeTest, GivesAnEdgeToSitesThatHaveNone) {
  const Network network = network_of({{"axes", 2}}, R"([
    {"name": "merge", "op": "merge_sites", "inputs": ["sites"], "shape": [3, 2], "origin": [-4, 0], "stride": [2, 1],
     "results": ["cells", "index"]},
    {"name": "y", "op": "pool_rows", "inputs": ["x", "index"], "pooling": "sum"}])");
  const NetworkOutput moved = result_of(network, {1, 2}, {{1, -4, 1}, {0, 0, 0}});
  EXPECT_EQ(download_indices(moved.coords.value()), (Dims{0, 2, 0, 1, 0, 1}));
  EXPECT_THAT(download(moved.features), ElementsAre(2, 1));
  for (const Dims& site : {Dims{0, 2, 0}, Dims{0, -5, 0}}) {
    EXPECT_ERROR(IndexError, "lies outside its grid", result_of(network, {1}, {site}));
    if (device == cpu()) continue;
    EXPECT_ERROR(IndexError, "outside the grid of 'merge'",
                 enqueue(network, {1}, {site}, 4).wait(context));
  }
}

TEST_P(MergeTest, RefusesFieldsThatDoNotFitItsInputs) {
  const auto with = [&](const Json& fields) {
    Json step = Json::parse(
        R"({"name": "merge", "op": "merge_sites", "inputs": ["sites"], "results": ["a", "b"]})");
    step.update(fields);
    return network_of({{"shape", {4, 4}}}, Json::array({step}).dump());
  };
  EXPECT_ERROR(ValueError, "'axes' must be among", with({{"axes", {2}}}));
  EXPECT_ERROR(ValueError, "'scales' must have", with({{"scales", {1, 2}}}));
  EXPECT_ERROR(ValueError, "'shape' must have 2 axes", with({{"shape", {4}}}));
  EXPECT_ERROR(ValueError, "without an edge", with({{"origin", {0, 0}}}));
}

SKERRY_TEST_ON(places(), MergeTest);

}  // namespace
}  // namespace skerry::testing
