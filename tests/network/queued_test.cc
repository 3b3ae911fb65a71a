// Runs with a capacity, and their capture in graphs.
#include <cmath>
#include <optional>

#include "network/graphs.h"
#include "skerry/dense/copy.h"
#include "support/cuda_graph.h"
#include "support/devices.h"
#include "support/errors.h"

#if __has_include("emulator/control.h")
#include "emulator/control.h"
#endif

namespace skerry::testing {
namespace {

class QueuedRunTest : public OnDevice {
 protected:
  /// `count` sites, and then padding up to `rows` whose features are NaN.
  NetworkInput padded_input(int64_t count, int64_t rows) const {
    const NetworkInput input = random_input(context, count);
    Values features = download(input.features);
    Dims coords = download_indices(input.coords);
    features.resize(4 * rows, NAN);
    coords.resize(3 * rows, -1);
    return {upload(context, features, {rows, 4}), upload_indices(context, coords, {rows, 3}),
            input.shape, 2};
  }

  void expect_plain_results(const Network& network, const NetworkOutputs& outputs,
                            int64_t count) const {
    NetworkInput input = random_input(context, count);
    input.batch_size = 2;
    const NetworkOutputs expected = run(context, network, input);
    for (size_t i = 0; i < expected.size(); ++i) {
      Values features = download(expected[i].features);
      if (network.outputs()[i].on_input_sites) {
        features.resize(outputs[i].features.size(), 0);
      } else if (expected[i].coords) {
        EXPECT_EQ(download_indices(outputs[i].coords.value()),
                  download_indices(expected[i].coords.value()));
      }
      EXPECT_EQ(download(outputs[i].features), features) << expected[i].name;
    }
  }
};

TEST_P(QueuedRunTest, GivesTheBitsOfAPlainRun) {
  const Network network = mixed_graph().build(context);
  for (const auto& [count, rows] : {std::pair{0, 0}, {0, 3}, {60, 60}, {90, 140}}) {
    const QueuedRun queued = network.enqueue(context, padded_input(count, rows), 384);
    expect_plain_results(network, queued.wait(context), count);
  }
}

TEST_P(QueuedRunTest, PassingTheCapacityIsAnErrorAndLeavesNoUsableResult) {
  GraphWriter g(1, {9, 9});
  const Json window{{"kind", "regular"}, {"kernel", {3, 3}}, {"stride", {2, 2}}};
  g.give(g.conv("input", window, {3, 3, 1, 1}));
  const Network network = g.build(context);
  const NetworkInput input{upload(context, {1}, {1, 1}), upload_sites(context, {{0, 2, 2}})};
  EXPECT_EQ(network.enqueue(context, input, 4).wait(context)[0].features.size(), 4);
  const QueuedRun cut = network.enqueue(context, input, 3);
  EXPECT_ERROR(ValueError, "'conv0' has 4 sites, but the capacity is 3", cut.wait(context));
  EXPECT_THAT(download(cut.padded()[0].features), ::testing::Each(::testing::IsNan()));

  const NetworkInput corner{input.features, upload_sites(context, {{0, 0, 0}})};
  const NetworkOutput padded = network.enqueue(context, corner, 2).padded()[0];
  EXPECT_EQ(download_indices(padded.coords.value()), (Dims{0, 0, 0, -1, -1, -1}));
  EXPECT_EQ(download(padded.features)[1], 0);

  for (const Dims& site : {Dims{0, 9, 0}, Dims{1, 0, 0}, Dims{-2, 0, 0}}) {
    const QueuedRun bad =
        network.enqueue(context, {input.features, upload_sites(context, {site})}, 4);
    EXPECT_ERROR(IndexError, "coords[0] lies outside", bad.wait(context));
  }
}

TEST_P(QueuedRunTest, AnInputThatIsTooFaintForInt8IsAnErrorAndLeavesNoUsableResult) {
  GraphWriter g(2, {4});
  g.give(g.add("linear", {"input"}, {{"weight", g.keep(upload({}, {0.3, 0.7}, {2, 1}))}}));
  // One site, among padding that would make it seem fainter or stronger.
  const auto input = [&](double first, double padding, int64_t rows) {
    Values features{first, 1};
    features.resize(2 * rows, padding);
    Dims coords{0, 0};
    coords.resize(2 * rows, -1);
    return NetworkInput{upload(context, features, {rows, 2}),
                        upload_indices(context, coords, {rows, 2})};
  };
  const Network small = g.build(context).quantized(context, std::vector{input(1000, 0, 1)});
  ASSERT_EQ(small.precision(), DType::kInt8);
  const NetworkInput given = input(1000, 0, 200);
  std::optional<QueuedRun> queued;
  const CudaGraph graph(stream, [&] { queued = small.enqueue(context, given, 4); });
  for (const double padding : {0.0, 1e6, double{NAN}}) {
    copy_to(context, input(0, padding, 200).features, given.features);
    graph.launch();
    EXPECT_ERROR(ValueError, "too faint", queued.value().wait(context));
    EXPECT_TRUE(std::isnan(download(queued.value().padded()[0].features)[0]));
    copy_to(context, input(1000, padding, 200).features, given.features);
    graph.launch();
    EXPECT_NEAR(download(queued.value().wait(context)[0].features)[0], 300.7, 5);
  }
}

TEST_P(QueuedRunTest, RefusesWhatIsPastItsLimits) {
  const NetworkInput input{upload(context, {1}, {1, 1}), upload_sites(context, {{0, 2}}, 1)};
  GraphWriter g = edgeless_graph();
  EXPECT_ERROR(IndexError, "lies outside",
               g.build(context)
                   .enqueue(context, {input.features, upload_sites(context, {{0, 1 << 24}}, 1)}, 4)
                   .wait(context));
  EXPECT_ERROR(ValueError, "capacity must be", g.build(context).enqueue(context, input, 0));
  EXPECT_ERROR(ValueError, "must be a GPU", g.build({}).enqueue({}, input, 4));
}

TEST_P(QueuedRunTest, TakesGlobalStepsAndAGridWithoutAnEdge) {
  GraphWriter edged(1, {8});
  const auto peaks = edged.add("global_pool", {"input"}, {{"pooling", "max"}});
  edged.give(peaks);
  edged.give(edged.add("broadcast", {peaks}, {{"onto", "input"}}));
  for (const auto& [g, low] : {std::pair{edged, 0}, {edgeless_graph(), -2}}) {
    const Network network = g.build(context);
    const Tensor features = upload(context, {4, 1, 2, 8, NAN}, {5, 1});
    const Tensor coords =
        upload_sites(context, {{0, 3}, {0, low}, {0, low + 1}, {3, 5}, {-1, 7}}, 1);
    std::optional<QueuedRun> queued;
    const CudaGraph graph(stream,
                          [&] { queued = network.enqueue(context, {features, coords, {}, 4}, 9); });
    graph.launch();
    const NetworkOutputs outputs = queued.value().wait(context);
    const NetworkOutputs expected =
        network(context, features.slice(0, {0, 4}), coords.slice(0, {0, 4}));
    for (size_t i = 0; i < expected.size(); ++i) {
      Values values = download(expected[i].features);
      Dims sites = download_indices(expected[i].coords.value());
      if (network.outputs()[i].on_input_sites) {
        values.push_back(0);
        sites.insert(sites.end(), {-1, 7});
      }
      EXPECT_EQ(download(outputs[i].features), values) << expected[i].name;
      EXPECT_EQ(download_indices(outputs[i].coords.value()), sites);
    }
  }
}

TEST_P(QueuedRunTest, OneGraphServesScansOfDifferentSizes) {
  const Network network = mixed_graph().build(context);
  const NetworkInput input = padded_input(0, 100);
  std::optional<QueuedRun> queued;
  const CudaGraph graph(stream, [&] { queued = network.enqueue(context, input, 384); });
  for (const int64_t count : {100, 35}) {
    const NetworkInput scan = padded_input(count, 100);
    copy_to(context, scan.features, input.features);
    copy_to(context, scan.coords, input.coords);
    graph.launch();
    expect_plain_results(network, queued.value().wait(context), count);
  }
}

#if __has_include("emulator/control.h")
TEST_P(QueuedRunTest, WaitsOnceAndAsAGraphLaunchesOnce) {
  const Network network = mixed_graph().build(context);
  const NetworkInput input = padded_input(20, 20);
  stream.synchronize();
  emulator::take_counts();
  run(context, network, input);
  EXPECT_GT(emulator::take_counts().waits, 10);

  std::optional<QueuedRun> queued = network.enqueue(context, input, 100);
  const emulator::Counts queueing = emulator::take_counts();
  EXPECT_EQ(queueing.waits, 0);
  EXPECT_LT(queueing.launches, 160);
  queued->wait(context);
  EXPECT_EQ(emulator::take_counts().waits, 1);

  const CudaGraph graph(stream, [&] { queued = network.enqueue(context, input, 100); });
  emulator::take_counts();
  graph.launch();
  queued->wait(context);
  const emulator::Counts replay = emulator::take_counts();
  EXPECT_EQ(replay.launches, 1);
  EXPECT_EQ(replay.waits, 1);
}
#endif

SKERRY_TEST_ON(gpu_places(), QueuedRunTest);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(QueuedRunTest);

}  // namespace
}  // namespace skerry::testing
