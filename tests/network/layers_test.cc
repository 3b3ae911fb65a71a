#include <algorithm>

#include "network/batch_norm.h"
#include "reference/conv.h"
#include "skerry/nn.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/values.h"

namespace skerry::testing {
namespace {

using nn::ConvKind;
using nn::SparseConvSpec;
using nn::SparseTensor;

class LayersTest : public OnDevice {
 protected:
  /// Random values that every dtype holds.
  Values add(const std::string& name, const Dims& extents, DType dtype = DType::kFloat32) {
    int64_t count = 1;
    for (const int64_t extent : extents) count *= extent;
    Values values = random_values(random, count, DType::kBFloat16);
    for (double& value : values) value = name.ends_with("var") ? std::abs(value) : value;
    tensors[name] = upload({}, values, extents, dtype);
    return values;
  }

  void add_batch_norm(const std::string& name, int64_t channels) {
    for (const char* part : {".weight", ".bias", ".running_mean", ".running_var"})
      add(name + part, {channels});
  }

  nn::SparseConv layer(const std::string& name, SparseConvSpec spec) {
    if (spec.kernel_size.size() == 3) spec.kernel_size = {3, 3};
    return {context, Weights(tensors), name, spec};
  }

  SparseTensor input(const Values& features, DType dtype = DType::kFloat32) {
    Dims coords;
    for (const Dims& site : sites) coords.insert(coords.end(), site.begin(), site.end());
    return {upload(context, features, {6, std::ssize(features) / 6}, dtype),
            upload_indices(context, coords, {6, 3}), shape};
  }

  Random random{1};
  std::map<std::string, Tensor> tensors;
  const Dims shape{6, 8};
  const std::vector<Dims> sites{{0, 3, 3}, {0, 0, 1}, {0, 2, 3}, {1, 2, 3}, {0, 1, 1}, {0, 2, 4}};
  const reference::Layer same = reference::submanifold(sites, shape, {3, 3}, {1, 1});
};

TEST_P(LayersTest, FoldsBiasBatchNormResidualAndRelu) {
  for (const DType dtype : kRealDtypes) {
    const Values weight = add("conv.weight", {3, 3, 2, 5}, DType::kBFloat16);
    const Values bias = add("conv.bias", {5}, DType::kFloat64);
    add_batch_norm("norm", 5);
    const Values features = random_values(random, 12, dtype);
    const Values residual = random_values(random, 30, dtype);

    Values expected = reference::convolve(same, {2, 5}, features, weight);
    for (size_t i = 0; i < expected.size(); ++i) expected[i] += bias[i % 5];
    expected = normalized(expected, Weights(tensors), "norm", 0.25);
    for (size_t i = 0; i < expected.size(); ++i)
      expected[i] = std::max(expected[i] + residual[i], 0.0);
    const auto conv = layer("conv", {.in_channels = 2,
                                     .out_channels = 5,
                                     .bias = true,
                                     .batch_norm = "norm",
                                     .eps = 0.25,
                                     .relu = true,
                                     .dtype = dtype});
    EXPECT_TRUE(is_close(
        conv(context, input(features, dtype), upload(context, residual, {6, 5}, dtype)).features,
        expected));
  }
}

TEST_P(LayersTest, ReadsSpconvsLayoutAndItsPointwiseException) {
  const Values features = random_values(random, 12, DType::kFloat32);
  const Values stored = add("wide.weight", {5, 3, 3, 2});
  Values weight(stored.size());
  for (size_t i = 0; i < stored.size(); ++i) weight[i % 18 * 5 + i / 18] = stored[i];
  EXPECT_TRUE(is_close(
      layer("wide", {.in_channels = 2, .out_channels = 5})(context, input(features)).features,
      reference::convolve(same, {2, 5}, features, weight)));

  const Values matrix = add("point.weight", {5, 1, 1, 2});
  for (const ConvKind kind : {ConvKind::kSubmanifold, ConvKind::kRegular}) {
    const auto point =
        layer("point", {.kind = kind, .in_channels = 2, .out_channels = 5, .kernel_size = {1, 1}});
    EXPECT_TRUE(is_close(point(context, input(features)).features,
                         reference::convolve(reference::submanifold(sites, shape, {1, 1}, {1, 1}),
                                             {2, 5}, features, matrix)));
  }
}

TEST_P(LayersTest, RunsAUNetOnSharedRulebooks) {
  const Values first = add("first.weight", {3, 3, 2, 4});
  const Values down = add("down.weight", {2, 2, 4, 3});
  const Values up = add("up.weight", {2, 2, 3, 1});
  const Values last = add("last.weight", {3, 3, 5, 2});
  const Values features = random_values(random, 12, DType::kFloat32);

  const auto coarse = reference::regular(sites, shape, {{2, 2}, {2, 2}, {0, 0}, {1, 1}});
  const Values skipped = reference::convolve(same, {2, 4}, features, first);
  const Values restored = reference::convolve(
      reference::inverse(coarse), {3, 1}, reference::convolve(coarse, {4, 3}, skipped, down), up);
  Values joined;
  for (size_t row = 0; row < 6; ++row) {
    joined.push_back(restored[row]);
    for (size_t c = 0; c < 4; ++c) joined.push_back(skipped[4 * row + c]);
  }

  const SparseTensor skip = layer("first", {.in_channels = 2, .out_channels = 4, .key = "fine"})(
      context, input(features));
  SparseTensor x =
      layer("down", {ConvKind::kRegular, 4, 3, {2, 2}, 2, 0, 1, "down"})(context, skip);
  EXPECT_EQ(x.shape, (Dims{3, 4}));
  x = layer("up", {ConvKind::kInverse, 3, 1, {2, 2}, 1, 0, 1, "down"})(context, x);
  x = nn::concatenate(context, {x, skip});
  const auto head = layer("last", {.in_channels = 5, .out_channels = 2, .key = "fine"});
  EXPECT_EQ(head.rulebook(context, x).plan(), skip.rulebooks.at("fine").plan());
  EXPECT_TRUE(is_close(head(context, x).features, reference::convolve(same, {5, 2}, joined, last)));
}

TEST_P(LayersTest, RunsATransposedLayer) {
  const Values weight = add("grow.weight", {3, 3, 2, 4});
  const Values features = random_values(random, 12, DType::kFloat32);
  const auto plan = reference::transposed(sites, shape, {{3, 3}, {2, 2}, {1, 1}, {1, 1}}, {0, 0});
  const SparseTensor x =
      layer("grow", {ConvKind::kTransposed, 2, 4, {3, 3}, 2, 1})(context, input(features));
  EXPECT_EQ(x.shape, plan.out_shape);
  EXPECT_TRUE(is_close(x.features, reference::convolve(plan, {2, 4}, features, weight)));
}

TEST_P(LayersTest, NamesWhatDoesNotFitTheCheckpoint) {
  add("conv.weight", {3, 3, 3, 3});
  SparseConvSpec spec{.in_channels = 3, .out_channels = 4};
  EXPECT_ERROR(ValueError,
               "'conv.weight' must have shape [4, 3, 3, 3] or [3, 3, 3, 4], got [3, 3, 3, 3]",
               layer("conv", spec));
  spec.out_channels = 3;
  EXPECT_ERROR(ValueError, "fits both layouts", layer("conv", spec));
  spec.layout = nn::WeightLayout::kOutFirst;
  spec.batch_norm = "norm";
  EXPECT_ERROR(ValueError, "'norm.weight' is missing", layer("conv", spec));
  add_batch_norm("norm", 3);
  tensors["norm.running_var"] = upload({}, {1, -1, 1}, {3});
  EXPECT_ERROR(ValueError, "'norm.running_var' plus eps must be positive", layer("conv", spec));
  add("conv.bias", {3});
  EXPECT_ERROR(ValueError, "'conv.bias' is there", layer("conv", spec));
  tensors["conv.weight"] = Tensor::zeros({}, {3, 3, 3, 3}, DType::kInt8);
  EXPECT_ERROR(TypeError, "'conv.weight' must be float32", layer("conv", spec));
}

TEST_P(LayersTest, NamesTheLayerThatAnInputDoesNotFit) {
  add("conv.weight", {3, 3, 2, 2});
  const SparseConvSpec spec{.in_channels = 2, .out_channels = 2, .key = "k"};
  const SparseTensor x = layer("conv", spec)(context, input(Values(12)));
  EXPECT_ERROR(ValueError, "conv: features must have shape [6, 2]",
               layer("conv", spec)(context, input(Values(18))));

  SparseConvSpec other = spec;
  other.dilation = 2;
  EXPECT_ERROR(ValueError, "conv: the key 'k' belongs to a layer of another",
               layer("conv", other)(context, x));
  other.kind = ConvKind::kInverse;
  EXPECT_ERROR(ValueError, "no earlier layer has the key 'k'",
               layer("conv", other)(context, input(Values(12))));

  const SparseTensor fewer{x.features.slice(0, {1}), x.coords.slice(0, {1}), x.shape, x.rulebooks};
  EXPECT_ERROR(ValueError, "the key 'k' is for coords [6, 3]", layer("conv", spec)(context, fewer));
  EXPECT_ERROR(ValueError, "parts[1].features must have shape [6, 2]",
               nn::concatenate(context, {x, fewer}));
}

SKERRY_TEST_ON(places(), LayersTest);

}  // namespace
}  // namespace skerry::testing
