// What only the CUDA kernels could get wrong. The other files here run on a GPU too.
#include <algorithm>
#include <cmath>
#include <optional>
#include <set>

#include "ops/conv/cuda/counts.h"
#include "ops/conv/cuda/plan.h"
#include "ops/conv/cuda/products.h"
#include "ops/conv/cuda/tilings.cuh"
#include "ops/conv/layers.h"
#include "skerry/conv/gather_gemm_scatter.h"
#include "skerry/conv/sparse_conv.h"
#include "skerry/conv/sparse_max_pool.h"
#include "skerry/dense/copy.h"
#include "support/cuda_graph.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/gate.h"

namespace skerry::testing {
namespace {

using conv::Direction;
using reference::Channels;

class CudaConvTest : public OnDevice {
 protected:
  /// In random order, without repeats.
  Scene distinct_scene(int64_t count, const Dims& shape) {
    const Sites drawn = random_sites(random, count, 1, shape);
    const std::set<reference::Site> distinct(drawn.begin(), drawn.end());
    Sites sites(distinct.begin(), distinct.end());
    std::shuffle(sites.begin(), sites.end(), random);
    return {context, sites, shape};
  }

  Values values(int64_t count, DType dtype) { return random_values(random, count, dtype); }

  static conv::TileView tiles_of(const Layer& layer, Direction direction) {
    return conv::CudaPlan::of(*layer.book.plan()).tiles(direction);
  }

  Random random{11};
};

TEST_P(CudaConvTest, MirroredTilesGiveTheGradientsOfASubmanifoldLayer) {
  const Layer built = distinct_scene(400, {20, 30}).submanifold({3, 3}, {1, 2});
  for (const Layer& layer : {built, built.inverse(context)}) {
    ASSERT_TRUE(tiles_of(layer, Direction::kBackward).is_mirrored);
    const int64_t rows = layer.book.num_inputs();
    const Channels channels{8, 8};
    const Values x = values(rows * 8, DType::kFloat32);
    const Values w = values(9 * 8 * 8, DType::kFloat32);
    const Values dy = values(rows * 8, DType::kFloat32);
    const Tensor features = upload(context, x, {rows, 8});
    const Tensor grad = upload(context, dy, {rows, 8});
    const auto grads = sparse_conv_backward(
        context, grad, features, upload(context, w, layer.weight_shape(channels)), layer.book);
    EXPECT_TRUE(
        is_close(grads.features.value(),
                 reference::convolve_backward(layer.expected, channels, dy, x, w).features));
    EXPECT_TRUE(is_close(sparse_max_pool_backward(context, grad, features, layer.book),
                         reference::max_pool_backward(layer.expected, 8, dy, x)));
  }
}

TEST_P(CudaConvTest, MirroredTilesRouteGradientsInTheOrderOfTheOffsets) {
  const Rulebook book =
      Rulebook::submanifold(context, upload_sites(context, {{0, 0}, {0, 1}, {0, 2}}, 1), {3}, 3);
  // The middle row wins everywhere and meets the last output first. The other order gives 0.
  EXPECT_THAT(download(sparse_max_pool_backward(context, upload(context, {1, 1e9, -1e9}, {3, 1}),
                                                upload(context, {0, 1, 0}, {3, 1}), book)),
              ::testing::ElementsAre(0, 1, 0));
}

TEST_P(CudaConvTest, ARowThatMeetsManyOutputsAtOneOffsetGetsAllTheirGradients) {
  Sites sites(150, {0, 1});
  sites.insert(sites.begin() + 70, {{0, 2}, {0, 0}, {0, 2}});
  const Layer layer = Scene{context, sites, {4}}.submanifold({3}, {1});
  const int64_t rows = std::ssize(sites);
  const Values x = values(rows * 2, DType::kFloat64);
  const Values w = values(3 * 2 * 2, DType::kFloat64);
  const Values dy = values(rows * 2, DType::kFloat64);
  const auto grads =
      sparse_conv_backward(context, upload(context, dy, {rows, 2}, DType::kFloat64),
                           upload(context, x, {rows, 2}, DType::kFloat64),
                           upload(context, w, {3, 2, 2}, DType::kFloat64), layer.book);
  const auto expected = reference::convolve_backward(layer.expected, {2, 2}, dy, x, w);
  EXPECT_TRUE(is_close(grads.features.value(), expected.features));
  EXPECT_TRUE(is_close(grads.weight.value(), expected.weight));
}

TEST_P(CudaConvTest, SortingByMaskLeavesTilesFewSteps) {
  // Each row of a stride-2 inverse uses one of four offsets, and neighbours use different ones.
  Sites sites;
  for (int64_t i = 0; i < 4 * conv::kSlotsPerTile; ++i) sites.push_back({0, i / 32, i % 32});
  const Layer down = Scene{context, sites, {16, 32}}.regular({{2, 2}, {2, 2}, {0, 0}, {1, 1}});
  EXPECT_EQ(tiles_of(down.inverse(context), Direction::kForward).source_count, std::ssize(sites));
  EXPECT_EQ(tiles_of(down, Direction::kBackward).source_count, std::ssize(sites));
}

TEST_P(CudaConvTest, ALargeKernelStoresOnlyTheOffsetsInUse) {
  const Scene scene{context, {{0, 0, 0}, {0, 9, 20}, {0, 500, 500}}, {512, 512}};
  const Layer layer = scene.submanifold({45, 45}, {1, 1});
  EXPECT_EQ(tiles_of(layer, Direction::kForward).source_count, 3 * conv::kSlotsPerTile);
  const Values x{1, 2, 3};
  const Values w = values(45 * 45, DType::kFloat32);
  const Tensor features = upload(context, x, {3, 1});
  const Tensor weight = upload(context, w, {45, 45, 1, 1});
  EXPECT_TRUE(is_close(sparse_conv(context, features, weight, layer.book),
                       reference::convolve(layer.expected, {1, 1}, x, w)));
  EXPECT_TRUE(
      is_close(sparse_conv_backward(context, features, features, weight, layer.book).weight.value(),
               reference::convolve_backward(layer.expected, {1, 1}, x, x, w).weight));
}

TEST_P(CudaConvTest, AWeightThatIsNotFiniteReachesOnlyTheRowsThatUseIt) {
  const Layer layer = distinct_scene(200, {400}).submanifold({3}, {1});
  const int64_t rows = layer.book.num_inputs();
  const Channels channels{9, 40};
  for (const DType dtype : kRealDtypes) {
    Values x(rows * channels.in);
    Values w(3 * channels.in * channels.out);
    for (Values* small : {&x, &w}) {
      for (double& value : *small) value = static_cast<double>(random_int(random, 1, 3));
    }
    w[2] = INFINITY;
    w.back() = NAN;
    const Tensor features = upload(context, x, {rows, channels.in}, dtype);
    const Tensor weight = upload(context, w, layer.weight_shape(channels), dtype);
    const Tensor out = same_bits_every_way(
        device, [&] { return sparse_conv(context, features, weight, layer.book); });
    EXPECT_THAT(download(out),
                ::testing::Pointwise(::testing::NanSensitiveDoubleEq(),
                                     reference::convolve(layer.expected, channels, x, w)));
  }
}

TEST_P(CudaConvTest, SegmentsOfTheWeightGradientEndWithTheirOffsets) {
  // A full line gives offsets of 511, 512 and 511 pairs, or one more: ends on and around a cut.
  for (const int64_t rows : {512, 513}) {
    Sites sites;
    for (int64_t i = 0; i < rows; ++i) sites.push_back({0, i});
    const Layer layer = Scene{context, sites, {rows}}.submanifold({3}, {1});
    const Values x = values(rows * 4, DType::kFloat32);
    const Values w(3 * 4 * 4, 0);
    const Tensor features = upload(context, x, {rows, 4});
    const auto grads =
        sparse_conv_backward(context, features, features, upload(context, w, {3, 4, 4}), layer.book,
                             {.need_features = false});
    EXPECT_TRUE(is_close(grads.weight.value(),
                         reference::convolve_backward(layer.expected, {4, 4}, x, x, w).weight));
  }
}

TEST_P(CudaConvTest, Bfloat16OnRegisterTilesAsOnSm75) {
  const conv::Path path = conv::Tilings<BFloat16, conv::RegisterTiles>::up_to_128();
  constexpr DType kDtype = DType::kBFloat16;
  constexpr int64_t kRows = 140;
  constexpr Channels kChannels{40, 72};
  reference::Layer identity{Sites(kRows), Sites(kRows), {}, {}, 1, true, {}};
  for (int64_t row = 0; row < kRows; ++row) identity.pairs.push_back({0, row, row});
  const Values x = values(kRows * kChannels.in, kDtype);
  const Values w = values(kChannels.in * kChannels.out, kDtype);
  const Values dy = values(kRows * kChannels.out, kDtype);
  const Tensor a = upload(context, x, {kRows, kChannels.in}, kDtype);

  const Tensor rows = same_bits_every_way(device, [&] {
    const conv::RowProduct product{
        .a = a,
        .b = upload(context, w, {1, kChannels.in, kChannels.out}, kDtype),
        .out = Tensor::empty(context, {kRows, kChannels.out}, kDtype)};
    conv::multiply_listed(path, context, {kRows}, product);
    return product.out;
  });
  EXPECT_TRUE(is_close(rows, reference::convolve(identity, kChannels, x, w)));

  const Tensor outer = same_bits_every_way(device, [&] {
    const conv::OuterProduct product{
        .a = a,
        .b = upload(context, dy, {kRows, kChannels.out}, kDtype),
        .out = Tensor::empty(context, {kChannels.in, kChannels.out}, kDtype)};
    conv::multiply_listed(path, context, {kRows}, product);
    return product.out;
  });
  EXPECT_TRUE(is_close(outer, reference::convolve_backward(identity, kChannels, dy, x, w).weight));
}

TEST_P(CudaConvTest, Tf32IsUsedOnRequestAlone) {
  const Tensor a = upload(context, {1 + 0x1p-15}, {1, 1});
  const Tensor one = upload(context, {1}, {1, 1});
  const bool has_tf32 =
      device.description().compute_capability >= cuda::kBfloat16AndTf32MmaCapability;
  for (const GemmForm form : {GemmForm::kNN, GemmForm::kTN}) {
    for (const bool allow : {false, true}) {
      EXPECT_EQ(
          download(gather_gemm_scatter(context, a, one, {.form = form, .allow_tf32 = allow}))[0],
          allow && has_tf32 ? 1 : 1 + 0x1p-15);
    }
  }
}

TEST_P(CudaConvTest, PadsOnlyTheListedRowsOfAnOddMatrix) {
  const Tensor a = Tensor::zeros(context, {100'000, 3}, DType::kFloat32);
  const Tensor b = Tensor::zeros(context, {3, 4}, DType::kFloat32);
  const Tensor list = upload_indices(context, {99'999, 5}, {2});
  device.pool().reset_peak();
  const int64_t before = device.pool().stats().bytes_in_use;
  gather_gemm_scatter(context, a, b, {.a_rows = list});
  EXPECT_LT(device.pool().stats().peak_bytes_in_use - before, 100'000);
}

TEST_P(CudaConvTest, CountsWholeBandsAsMultiplied) {
  Sites sites;
  for (int64_t line = 0; line < 64; ++line) {
    sites.insert(sites.end(), {{0, 2 * line, 0}, {0, 2 * line, 1}});
  }
  const auto multiplied = [&] {
    const Scene scene{context, sites, {128, 8}};
    return scene.submanifold({3, 3}, {1, 1}).book.multiplied_pairs(context);
  };
  EXPECT_EQ(multiplied(), 2 * 128);
  sites.push_back({0, 0, 5});  // Alone in its band.
  EXPECT_EQ(multiplied(), 2 * 128 + conv::kSlotsPerBand);
}

// Any other order would give the same results, more slowly.
TEST_P(CudaConvTest, TilesTakeRowsInAGrayCodeOfTheirOffsetsWithTheRarestFirst) {
  const Layer layer = distinct_scene(400, {20, 30}).submanifold({3, 3}, {1, 1});
  std::vector<int> counts(9);
  for (const auto& [offset, in, out] : layer.expected.pairs) ++counts[offset];
  std::vector<int> by_rank{0, 1, 2, 3, 4, 5, 6, 7, 8};
  std::ranges::stable_sort(by_rank, [&](int a, int b) { return counts[a] > counts[b]; });
  // An offset's bit flips the code at its own place and below.
  std::vector<int> codes(layer.book.num_inputs());
  for (const auto& [offset, in, out] : layer.expected.pairs) {
    codes[out] ^= (2 << (std::ranges::find(by_rank, offset) - by_rank.begin())) - 1;
  }
  const conv::TileView tiles = tiles_of(layer, Direction::kForward);
  std::vector<int32_t> rows(codes.size());
  copy(stream, BufferView(tiles.targets, tiles.target_count, device), rows);
  EXPECT_TRUE(std::ranges::is_sorted(rows, [&](int a, int b) { return codes[a] > codes[b]; }));
}

TEST_P(CudaConvTest, RefusesCountsThatWouldWrap) {
  EXPECT_ERROR(ValueError, "limit on a GPU", conv::new_counts(context, "op", kMaxRows));
  const auto scan = [&](int32_t each) {
    Buffer<int32_t> counts = conv::new_counts(context, "op", 1024);
    fill32_async(stream, counts.subview(0, 1024), each);
    return conv::scan_counts(context, "op", counts, INT64_MAX);
  };
  EXPECT_EQ(scan(1 << 20), 1 << 30);
  EXPECT_ERROR(ValueError, "the layer has 4294967296 pairs", scan(1 << 22));
}

TEST_P(CudaConvTest, OpsThatTakeARulebookCanBeCaptured) {
  const Layer layer = distinct_scene(50, {9, 9}).regular({{3, 3}, {2, 2}, {1, 1}, {1, 1}});
  const int64_t rows = layer.book.num_inputs();
  const Tensor x = Tensor::zeros(context, {rows, 3}, DType::kFloat32);
  const Tensor weight = upload(context, values(81, DType::kFloat32), {3, 3, 3, 3});
  const auto step = [&] {
    const Tensor out = sparse_conv(context, x, weight, layer.book);
    const auto grads = sparse_conv_backward(context, out, x, weight, layer.book);
    return std::vector{out, grads.features.value(), grads.weight.value(),
                       sparse_max_pool(context, x, layer.book)};
  };
  std::vector<Tensor> captured;
  const CudaGraph graph(stream, [&] { captured = step(); });
  for (int launch = 0; launch < 2; ++launch) {
    copy_to(context, upload(context, values(rows * 3, DType::kFloat32), x.shape()), x);
    graph.launch();
    const std::vector<Tensor> expected = step();
    for (size_t i = 0; i < expected.size(); ++i)
      EXPECT_EQ(download(captured.at(i)), download(expected[i]));
  }
}

#ifndef __CUDACC__
// Not on a GPU, whose driver may itself wait while it loads a kernel for the first time.
TEST_P(CudaConvTest, OpsOnAnotherStreamNeverWaitAndKeepThePlanAlive) {
  const Stream other(device);
  std::optional<Gate> gate;
  Values expected;
  const Tensor result = [&] {
    const Layer layer = distinct_scene(50, {9, 9}).regular({{3, 3}, {2, 2}, {1, 1}, {1, 1}});
    const int64_t rows = layer.book.num_inputs();
    const Values x = values(rows * 3, DType::kFloat32);
    const Values w = values(9 * 3 * 3, DType::kFloat32);
    const Tensor features = upload(context, x, {rows, 3});
    const Tensor weight = upload(context, w, {3, 3, 3, 3});
    const Values y = reference::convolve(layer.expected, {3, 3}, x, w);
    expected = reference::convolve_backward(layer.expected, {3, 3}, y, x, w).features;
    stream.synchronize();
    gate.emplace(other);
    const Tensor out = sparse_conv(other, features, weight, layer.book);
    const auto grads = sparse_conv_backward(other, out, features, weight, layer.book);
    return grads.features.value();
  }();
  gate.reset();
  EXPECT_TRUE(is_close(result, expected));
}
#endif

SKERRY_TEST_ON(gpu_places(), CudaConvTest);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(CudaConvTest);

}  // namespace
}  // namespace skerry::testing
