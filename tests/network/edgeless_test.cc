// Networks on a grid that has no edge, and global steps.
#include "network/graphs.h"
#include "support/devices.h"
#include "support/errors.h"

namespace skerry::testing {
namespace {

using ::testing::ElementsAre;
using EdgelessTest = OnDevice;

TEST_P(EdgelessTest, GivesWhatCanBeWorkedOutByHand) {
  const auto outputs =
      edgeless_graph().build(context)(context, upload(context, {4, 1, 2, 8}, {4, 1}),
                                      upload_sites(context, {{0, 2}, {0, -2}, {0, -1}, {3, 5}}, 1));
  EXPECT_THAT(download(outputs[0].features), ElementsAre(21, 4, 80));
  EXPECT_THAT(download_indices(outputs[0].coords.value()), ElementsAre(0, -2, 0, 2, 3, 4));
  EXPECT_THAT(download(outputs[1].features), ElementsAre(8, 42, 63, 240));
  EXPECT_THAT(download(outputs[2].features), ElementsAre(4, 1.5, 2, 8));
  EXPECT_THAT(download(outputs[3].features), ElementsAre(12.5, 80));
  EXPECT_THAT(download(outputs[4].features), ElementsAre(12.5, 12.5, 12.5, 80));
  EXPECT_THAT(download(outputs[5].features), ElementsAre(1, 2, 4, 0, 8));
}

TEST_P(EdgelessTest, TakesNoSites) {
  const auto outputs = edgeless_graph().build(context)(context, upload(context, {}, {0, 1}),
                                                       upload_sites(context, {}, 1));
  for (const NetworkOutput& output : outputs) EXPECT_EQ(output.features.size(), 0);
}

TEST_P(EdgelessTest, AGridWithAnEdgeHasGlobalStepsToo) {
  GraphWriter g(1, {8});
  g.give(g.add("global_pool", {"input"}, {{"pooling", "max"}}), "rows");
  const Network network = g.build(context);
  const Tensor sites = upload_sites(context, {{1, 2}, {0, 7}, {1, 0}}, 1);
  EXPECT_THAT(download(network(context, upload(context, {-1, 5, -2}, {3, 1}), sites)[0].features),
              ElementsAre(5, -1));
  EXPECT_ERROR(ValueError, "is a global step, so the network cannot be tiled", network.reach());
}

TEST_P(EdgelessTest, RefusesWhatNeedsAnEdge) {
  GraphWriter dense = edgeless_graph();
  dense.add("dense", {"input"}, {{"channels_first", true}});
  EXPECT_ERROR(ValueError, "dense needs an input with a 'shape'", dense.build(context));
  GraphWriter lost = edgeless_graph();
  lost.json["sites"][0]["from"] = {"nowhere"};
  EXPECT_ERROR(ValueError, "no earlier sites named 'nowhere'", lost.build(context));
}

SKERRY_TEST_ON(places(), EdgelessTest);

}  // namespace
}  // namespace skerry::testing
