#include <numeric>
#include <set>
#include <thread>

#include "network/graphs.h"
#include "skerry/runtime/parallel.h"
#include "support/devices.h"
#include "support/errors.h"

namespace skerry::testing {
namespace {

class NetworkTest : public OnDevice {};

void expect_close(const NetworkOutputs& actual, const NetworkOutputs& expected, double tolerance) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    SCOPED_TRACE(expected[i].name);
    ASSERT_EQ(actual[i].features.shape(), expected[i].features.shape());
    EXPECT_TRUE(is_close(actual[i].features, download(expected[i].features), tolerance));
    EXPECT_EQ(download_indices(actual[i].coords.value_or(upload_indices({}, {}, {0}))),
              download_indices(expected[i].coords.value_or(upload_indices({}, {}, {0}))));
  }
}

TEST_P(NetworkTest, AUNetEqualsTheReferenceOnShuffledAndRepeatedSites) {
  const Dims shape{17, 12};
  GraphWriter g(3, {8, 8});
  const auto top = g.add("relu", {g.conv("input", same_window(), {3, 3, 3, 5})});
  const auto down = g.conv(top, halving_window(), {2, 2, 5, 7});
  g.give(down);
  g.give(g.add("add", {top, g.conv(down, inverse_window(), {2, 2, 7, 5})}));
  const Network network = g.build(context);
  for (const int64_t count : {0, 1, 200}) {
    const std::vector<Dims> sites = random_sites(g.random, count, shape);
    const Values x = random_values(g.random, 3 * count, DType::kFloat32);
    const auto halving = reference::regular(sites, shape, {{2, 2}, {2, 2}, {0, 0}, {1, 1}});
    Values first = reference::convolve(reference::submanifold(sites, shape, {3, 3}, {1, 1}), {3, 5},
                                       x, download(g.tensors["t0"]));
    for (double& value : first) value = std::max(value, 0.0);
    const Values coarse = reference::convolve(halving, {5, 7}, first, download(g.tensors["t1"]));
    Values fine =
        reference::convolve(reference::inverse(halving), {7, 5}, coarse, download(g.tensors["t2"]));
    for (size_t i = 0; i < fine.size(); ++i) fine[i] += first[i];

    const Tensor coords = upload_sites(context, sites, 2, DType::kInt64);
    const auto outputs = network(context, upload(context, x, {count, 3}), coords, shape);
    EXPECT_TRUE(is_close(outputs[down].features, coarse));
    EXPECT_EQ(download_indices(outputs[0].coords.value()),
              download_indices(upload_sites({}, halving.out)));
    EXPECT_EQ(outputs[0].shape, halving.out_shape);
    EXPECT_TRUE(is_close(outputs[1].features, fine));
    EXPECT_EQ(download_indices(outputs[1].coords.value()), download_indices(coords));
  }
}

TEST_P(NetworkTest, EveryStepInEveryDtypeEqualsFloat64OnTheCpu) {
  const auto expected = run({}, mixed_graph(DType::kFloat64).build({}), random_input({}, 150));
  for (const DType dtype : kRealDtypes) {
    const auto outputs =
        run(context, mixed_graph(dtype).build(context), random_input(context, 150));
    EXPECT_EQ(outputs[0].features.dtype(), dtype);
    expect_close(outputs, expected, itemsize(dtype) == 2 ? 8 * promised_error(dtype) : 0);
  }
}

TEST_P(NetworkTest, TakesFeaturesOfAnyLayoutAndLeavesThemAlone) {
  const Network network = mixed_graph().build(context);
  NetworkInput input = random_input(context, 40);
  const Values before = download(input.features);
  const Values expected = download(run(context, network, input)[0].features);
  for (const Layout layout : kOddLayouts) {
    input = {relaid(context, input.features, layout), relaid(context, input.coords, layout),
             input.shape};
    EXPECT_EQ(download(run(context, network, input)[0].features), expected);
    EXPECT_EQ(download(input.features), before);
  }
}

TEST_P(NetworkTest, GivesTheSameBitsEveryWay) {
  GraphWriter g(32, {40, 30});
  const auto wide = g.add("relu", {g.conv("input", same_window(), {3, 3, 32, 144})});
  g.give(g.add("tanh", {g.add("linear", {wide}, {{"weight", g.random_tensor({144, 96}, 0.01)}})}));
  const Network network = g.build(context);
  const NetworkInput input = random_input(context, device == cpu() ? 600 : 20, 32, {40, 30});
  same_bits_every_way(device, [&] { return run(context, network, input)[0].features; });
}

TEST_P(NetworkTest, InTheSteadyStateOnlyTheResultsAreAllocated) {
  const Context plain(device);
  GraphWriter g = mixed_graph();
  g.json["outputs"].erase(3);  // Its reshape is a copy.
  const Network network = g.build(plain);
  const NetworkInput input = random_input(plain, 100);
  const Values first = download(run(plain, network, input)[0].features);
  const int64_t before = device.pool().stats().allocations;
  const NetworkOutputs outputs = run(plain, network, input);
  EXPECT_EQ(device.pool().stats().allocations - before, 5);
  run(plain, network, random_input(plain, 60));
  EXPECT_EQ(download(outputs[0].features), first);
}

TEST_P(NetworkTest, ThreadsShareANetwork) {
  const Network network = mixed_graph().build(context);
  std::vector<Values> results(3);
  const auto compute = [&](int64_t i) {
    return download(run(device, network, random_input(device, 30 + i))[0].features);
  };
  {
    std::vector<std::jthread> threads;
    threads.reserve(3);
    for (int64_t i = 0; i < 3; ++i) threads.emplace_back([&, i] { results[i] = compute(i); });
  }
  for (int64_t i = 0; i < 3; ++i) EXPECT_EQ(results[i], compute(i));
}

TEST_P(NetworkTest, TheProfileCountsPairs) {
  GraphWriter g(2, {4, 4});
  g.give(g.add("relu", {g.conv("input", same_window(), {3, 3, 2, 3})}));
  const NetworkProfile profile =
      g.build(context).profile(context, upload(context, Values(6, 1), {3, 2}),
                               upload_sites(context, {{0, 0, 0}, {0, 0, 1}, {0, 3, 3}}), {}, {}, 1);
  const auto step = std::ranges::find(profile.steps, "conv+relu", &StepProfile::op);
  ASSERT_NE(step, profile.steps.end());
  EXPECT_EQ(step->pairs, 5);
  EXPECT_EQ(profile.flops(), 2 * 5 * 2 * 3);
  EXPECT_THAT(profile.to_string(), ::testing::HasSubstr("find pairs"));
}

TEST_P(NetworkTest, LabelsPointsWhereverTheyLie) {
  GraphWriter g(2, {8, 8, 8});
  g.give(g.add("linear", {"input"}, {{"weight", g.keep(upload({}, {1, 0, -1, 0, 1, 0}, {2, 3}))}}));
  const Network network = g.build(context);
  const Values points{6e6 + 0.45, -3, 1,   0, 6e6 + 0.55, -3, 1,     0, 6e6, 2,
                      1,          9,  NAN, 0, 0,          0,  1e300, 0, 0,   0};
  const Tensor cloud = upload(context, points, {5, 4}, DType::kFloat64);
  ScanSettings scan{.voxel_size = {0.5, 0.5, 0.5}, .fields = {"dx", "heat"}};
  const auto labels = [&] {
    return network.with_scan(scan).label(context, cloud).to_vector<uint8_t>();
  };
  EXPECT_THAT(labels(), ::testing::ElementsAre(0, 2, 1, kUnlabelled, kUnlabelled));
  scan = {{1, 1, 1}, {{6e6, -4, 0, 6e6 + 2, 0, 2}}, scan.fields, "xyz", 1};
  EXPECT_THAT(labels(), ::testing::ElementsAre(2, 2, kUnlabelled, kUnlabelled, kUnlabelled));
  EXPECT_EQ(download_indices(network.with_scan(scan).voxelize(context, cloud).coords),
            (Dims{0, 0, 1, 1}));
  EXPECT_ERROR(ValueError, "no voxel grid", network.label(context, cloud));
  EXPECT_ERROR(ValueError, "columns x, y, z, heat",
               network.with_scan(scan).label(context, cloud.slice(1, {.stop = 3})));
}

TEST_P(NetworkTest, TilesGiveTheLabelsOfOneRunAndStraysGetNone) {
  GraphWriter g(4, {8, 8, 8});
  const Json window{{"kind", "submanifold"}, {"kernel", {1, 3, 3}}};
  const Json halving{{"kind", "regular"}, {"kernel", {1, 2, 2}}, {"stride", {1, 2, 2}}};
  const auto down = g.conv(g.conv("input", window, {1, 3, 3, 4, 4}), halving, {1, 2, 2, 4, 4});
  g.give(g.conv(down, inverse_window(), {1, 2, 2, 4, 3}));
  const Network network =
      g.build(context).with_scan({.voxel_size = {1, 1, 1}, .fields = {"dx", "dy", "dz", "one"}});
  constexpr int64_t kCount = 400;
  Values points = random_values(g.random, 3 * kCount, DType::kFloat32);
  for (int64_t i = 0; i < 3 * kCount; ++i) points[i] *= i % 3 == 2 ? 0.1 : 8;
  const auto labels = [&](const LabelOptions& options) {
    const Tensor cloud = upload(context, points, {std::ssize(points) / 3, 3});
    return network.label(context, cloud, options).to_vector<uint8_t>();
  };
  std::vector<uint8_t> whole = labels({});
  EXPECT_EQ(std::set(whole.begin(), whole.end()), (std::set<uint8_t>{0, 1, 2}));
  points.insert(points.end(), {1e9, 0, 0, -1e8, 1e8, 1e8});
  whole.insert(whole.end(), {kUnlabelled, kUnlabelled});
  EXPECT_EQ(labels({}), whole);
  std::vector<double> shares;
  EXPECT_EQ(labels({100, [&](double share) { shares.push_back(share); }}), whole);
  EXPECT_GT(shares.size(), 2);
  EXPECT_NEAR(std::reduce(shares.begin(), shares.end()), 1, 1e-9);
  points = {0, 0, 0, 1e9, 0, 0};
  EXPECT_ERROR(ValueError, "no such grid holds most of them", labels({}));
  EXPECT_ERROR(ValueError, "tile_size must be", labels({0}));
}

TEST_P(NetworkTest, RefusesBadInput) {
  const Network network = mixed_graph().build(context);
  const auto [x, coords, shape, batch, others] = random_input(context, 20);
  EXPECT_ERROR(ValueError, "features must have shape [20, 4]",
               network(context, x.slice(1, {1}), coords));
  EXPECT_ERROR(TypeError, "coords must be", network(context, x, x));
  EXPECT_ERROR(ValueError, "shape must have 2 axes", network(context, x, coords, Dims{4}));
  EXPECT_ERROR(IndexError, "outside shape", network(context, x, coords, Dims{4, 4}));
  EXPECT_ERROR(IndexError, "batch index", network(context, x, coords, {}, 1));
  EXPECT_ERROR(ValueError, "step 'conv3'",
               network(context, x.slice(0, {0, 0}), coords.slice(0, {0, 0}), Dims{1, 1}));
  EXPECT_ERROR(ValueError, "the outputs are softmax", network(context, x, coords)["other"]);
}

SKERRY_TEST_ON(places(), NetworkTest);

}  // namespace
}  // namespace skerry::testing
