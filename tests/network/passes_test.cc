// Each pass alone, by the steps that it leaves.
#include "network/passes/passes.h"

#include "network/format/graph_json.h"
#include "network/graphs.h"
#include "network/passes/plan_memory.h"

namespace skerry::testing {
namespace {

using ::testing::ElementsAre;

nn::Graph graph_of(const GraphWriter& writer) {
  const Weights weights(writer.tensors);
  return nn::read_graph(writer.json.dump(), nn::source_of(weights));
}

/// Without the two steps of the input.
std::vector<std::string> labels_of(const nn::Graph& graph) {
  std::vector<std::string> labels;
  for (const nn::Node& node : graph.nodes) {
    if (node.label != "input_sites" && node.label != "input_rows") labels.push_back(node.label);
  }
  return labels;
}

TEST(Passes, DropUnusedKeepsWhatOutputsNeed) {
  GraphWriter g(2, {4, 4});
  g.conv("input", halving_window(), {2, 2, 2, 2});
  g.give(g.add("tanh", {"input"}));
  EXPECT_THAT(labels_of(nn::drop_unused(graph_of(g))), ElementsAre("tanh"));
}

TEST(Passes, ShareRulebooksKeepsOneOfEachWindow) {
  GraphWriter g = pruning_graph();
  Json& steps = g.json["steps"];
  steps.push_back(steps[6]);
  steps.back()["name"] = "again";
  steps.push_back({{"name", "peaks"}, {"op", "max_pool"}, {"inputs", {"y", "again"}}});
  EXPECT_EQ(std::ranges::count(labels_of(graph_of(g)), "window_pairs"), 2);
  EXPECT_EQ(std::ranges::count(labels_of(nn::share_rulebooks(graph_of(g))), "window_pairs"), 1);
}

TEST(Passes, FoldingAndFusingLeaveAValueThatIsReadTwice) {
  GraphWriter g(2, {4, 4});
  const auto raw = g.conv("input", same_window(), {3, 3, 2, 2});
  const auto second = g.conv(g.norm(raw, 2), same_window(), {3, 3, 2, 2});
  g.give(g.add("tanh", {g.add("relu", {g.add("add", {raw, g.norm(g.norm(second, 2), 2)})})}));
  const nn::Graph folded = nn::fold_affines(graph_of(g));
  EXPECT_THAT(labels_of(folded), ElementsAre("window_pairs", "conv", "affine", "conv+affine+affine",
                                             "add", "relu", "tanh"));
  EXPECT_THAT(labels_of(nn::fuse_chains(folded)),
              ElementsAre("window_pairs", "conv", "affine", "conv+affine+affine+add+relu+tanh"));
}

TEST(Passes, CodesAreDecodedOnceForThoseThatTakeNone) {
  GraphWriter g(2, {4, 4});
  const auto codes =
      g.add("quantize", {"input"}, {{"scale", g.random_tensor({2})}, {"signed", true}});
  g.give(g.add("tanh", {codes}));
  g.give(g.add("softmax", {codes}, {{"group", 2}}));
  g.give(codes);
  EXPECT_THAT(labels_of(nn::decode_codes(graph_of(g))),
              ElementsAre("quantize", "tanh", "decode", "softmax"));
}

TEST(Passes, SitesAreFoundFirstAndPairsLast) {
  GraphWriter g(2, {4, 4});
  g.give(g.conv(g.add("tanh", {"input"}), halving_window(), {2, 2, 2, 2}));
  EXPECT_THAT(labels_of(nn::schedule(graph_of(g))),
              ElementsAre("window_sites", "tanh", "window_pairs", "conv"));
}

TEST(Passes, APartIsWrittenInPlaceAndMapsOverwriteWhatDies) {
  GraphWriter g(2, {4, 4});
  g.give(g.add("concat", {"input", g.add("exp", {"input"})}));
  g.give(g.add("tanh", {g.add("abs", {g.add("log", {"input"})})}));
  const nn::MemoryPlan plan = nn::plan_memory(graph_of(g), DType::kFloat32);
  EXPECT_EQ(
      std::ranges::count_if(plan.blocks, [](const nn::Block& block) { return block.last >= 0; }),
      2);
}

TEST(Passes, PartsThatAreMadeOneAfterAnotherAreAllWrittenInPlace) {
  GraphWriter g(2, {4, 4});
  const auto early = g.add("abs", {"input"});
  g.give(g.add("log", {"input"}));
  const auto first = g.add("exp", {"input"});
  g.give(g.add("concat", {g.add("tanh", {"input"}), early, first}));
  const nn::Graph graph = graph_of(g);
  const nn::MemoryPlan plan = nn::plan_memory(graph, DType::kFloat32);
  std::vector<std::pair<int64_t, int64_t>> places;
  for (const nn::ValueId part : graph.nodes.back().inputs) {
    const nn::Slot slot = plan.slots[part].value_or(nn::Slot{});
    places.emplace_back(plan.blocks[slot.block].width, slot.column);
  }
  EXPECT_THAT(places, ElementsAre(std::pair(6, 0), std::pair(2, 0), std::pair(6, 4)));
}

}  // namespace
}  // namespace skerry::testing
