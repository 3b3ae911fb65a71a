// What only the CUDA kernels could get wrong. The other files here run on a GPU too.
#include <algorithm>
#include <cmath>

#include "ops/attention/cuda/scores.cuh"
#include "ops/attention/cuda/tiles.cuh"
#include "ops/attention/graphs.h"
#include "ops/attention/operands.h"
#include "skerry/attention/sparse_attention.h"
#include "skerry/dense/copy.h"
#include "skerry/runtime/transfer.h"
#include "support/cuda_graph.h"
#include "support/errors.h"

namespace skerry::testing {
namespace {

using attention::Lines;
using attention::view_of_vectors;

class CudaAttentionTest : public GraphTest {
 protected:
  Tensor halves(const Dims& shape) {
    const Values values = random_values(random, *checked_product(shape), DType::kFloat16);
    return upload(context, values, shape, DType::kFloat16);
  }

  int64_t count_left(const attention::gpu::TileResults& results) const {
    std::vector<uint8_t> is_summed(results.flags.size());
    EXPECT_FALSE(is_summed.empty());
    copy(stream, results.flags, is_summed);
    return std::ranges::count(is_summed, 0);
  }

  std::vector<Values> results_of(const Tensor& q, const Tensor& kv, const Pattern& pattern,
                                 const SparseAttentionOptions& options = {}) const {
    const auto forward = sparse_attention(context, q, kv, kv, pattern, options);
    const auto grads = sparse_attention_backward(context, q, q, kv, kv, pattern, forward, options);
    return {download(forward.output), download(grads.q), download(grads.k), download(grads.v)};
  }
};

// The gather engine redoes a line that is not finite. So a read of shared memory that came too
// early, which gives NaN on the emulator, would cost speed and leave the results right.
TEST_P(CudaAttentionTest, TheTileEngineLeavesNoFiniteLine) {
  if (device.description().compute_capability < cuda::kBfloat16AndTf32MmaCapability) {
    GTEST_SKIP() << "needs sm_80";
  }
  constexpr int64_t kTokens = 150;
  const Pattern pattern = Pattern::sliding_window(kTokens, 70, 10);
  const attention::Plan& plan = *pattern.plan();
  const Tensor bias = Tensor::zeros(context, {1, 2, pattern.nnz()}, DType::kFloat32);
  // Zeros are finite statistics and row terms.
  const Tensor statistics = Tensor::zeros(context, {1, 2, kTokens, 4}, DType::kFloat32);
  for (const int64_t width : {40, 128}) {
    const Tensor input = halves({1, 2, kTokens, width});
    const Tensor output = halves(input.shape());
    const attention::Vectors x = view_of_vectors(input);
    const attention::Vectors y = view_of_vectors(output);
    const attention::Attention in{.dtype = DType::kFloat16,
                                  .slices = {.heads = 2},
                                  .group = 2,
                                  .key_width = width,
                                  .value_width = width,
                                  .q = x,
                                  .k = x,
                                  .v = x,
                                  .scale = 0.01,
                                  .bias = view_of_vectors(bias),
                                  .out = y,
                                  .statistics = statistics.mutable_raw_data()};
    const auto route = [&](Lines lines) {
      return attention::gpu::attention_route(context, plan, in, lines, width, false);
    };
    const attention::gpu::BackwardOperands backward{
        in, {.grad_out = x, .q = y, .k = y, .v = y}, in.statistics, kTokens};
    for (const Lines lines : {Lines::kRows, Lines::kColumns}) {
      EXPECT_EQ(count_left(sum_tiles(context, route(lines), backward, lines)), 0);
    }
    EXPECT_EQ(count_left(sum_tiles(context, route(Lines::kRows), {in, {}, kTokens})), 0);
    fill8_async(stream, statistics.view<float>(), 0);
  }
}

TEST_P(CudaAttentionTest, OnlyStripsFarLongerThanTheRestAreCut) {
  const auto parts = [&](const Pattern& pattern, Lines lines) {
    return pattern.plan()->layout(context, lines).most_parts;
  };
  const Pattern global = Pattern::sliding_window(2048, 32, 32, {0, 1, 2, 3});
  EXPECT_EQ(parts(global, Lines::kRows), 4);
  EXPECT_EQ(parts(global, Lines::kColumns), 4);
  EXPECT_EQ(parts(Pattern::sliding_window(4096, 4096, 0), Lines::kRows), 0);
}

TEST_P(CudaAttentionTest, NoLayoutChangesABit) {
  const Pattern pattern = Pattern::sliding_window(70, 20, 20, {3});
  const Tensor x = halves({1, 1, 70, 16});
  const std::vector<Values> expected = results_of(x, x, pattern);
  for (const Layout layout : kOddLayouts) {
    const Tensor odd = relaid(context, x, layout);
    EXPECT_TRUE(results_of(odd, odd, pattern) == expected) << static_cast<int>(layout);
  }
}

TEST_P(CudaAttentionTest, WhatAMaskedKeyHoldsChangesNoBit) {
  const Pattern pattern = Pattern::sliding_window(70, 70, 70);
  const Tensor x = halves({1, 1, 70, 8});
  Values keeps(70, 1);
  Values padded = download(x);
  std::fill(keeps.begin() + 60, keeps.end(), 0);
  std::fill(padded.begin() + 60 * 8, padded.end(), NAN);
  const SparseAttentionOptions options{.key_mask = upload(context, keeps, {70})};
  EXPECT_TRUE(results_of(x, upload(context, padded, x.shape(), x.dtype()), pattern, options) ==
              results_of(x, x, pattern, options));
}

TEST_P(CudaAttentionTest, CanBeCapturedOnceItsPatternIsOnTheDevice) {
  const Pattern pattern = Pattern::sliding_window(70, 20, 20, {3});
  const Tensor x = halves({1, 1, 70, 8});
  results_of(x, x, pattern);
  std::vector<Tensor> captured;
  const CudaGraph graph(stream, [&] {
    const auto forward = sparse_attention(context, x, x, x, pattern);
    const auto grads = sparse_attention_backward(context, x, x, x, x, pattern, forward);
    captured = {forward.output, grads.q, grads.k, grads.v};
    EXPECT_ERROR(ValueError, "run each op once before the capture",
                 sparse_attention(context, x, x, x, Pattern::sliding_window(70, 1, 1)));
  });
  copy_to(context, halves(x.shape()), x);
  graph.launch();
  const std::vector<Values> expected = results_of(x, x, pattern);
  for (size_t i = 0; i < expected.size(); ++i) EXPECT_EQ(download(captured.at(i)), expected[i]);
}

SKERRY_TEST_ON(gpu_places(), CudaAttentionTest);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(CudaAttentionTest);

}  // namespace
}  // namespace skerry::testing
