// Small cases whose answers are known by hand.
#include <cmath>
#include <numeric>

#include "ops/attention/graphs.h"
#include "skerry/attention/sparse_attention.h"
#include "support/errors.h"

namespace skerry::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

class AttentionCases : public GraphTest {
 protected:
  struct Both {
    SparseAttentionResult forward;
    SparseAttentionGradients grads;
  };

  Tensor filled(const Dims& shape, double value = 0) const {
    return upload(context, Values(shape[0] * shape[1] * shape[2] * shape[3], value), shape);
  }

  /// The loss is the sum of the outputs.
  Both run(const Tensor& q, const Tensor& k, const Tensor& v, const Pattern& pattern,
           const SparseAttentionOptions& options = {}) const {
    const auto forward = sparse_attention(context, q, k, v, pattern, options);
    const Tensor ones = filled(forward.output.shape(), 1);
    return {forward, sparse_attention_backward(context, ones, q, k, v, pattern, forward, options)};
  }

  /// One head of width 1, with q = k = 0.
  Both average(const Pattern& pattern, const Values& v,
               const SparseAttentionOptions& options = {}) const {
    const Dims keys{1, 1, pattern.num_columns(), 1};
    return run(filled({1, 1, pattern.num_rows(), 1}), filled(keys), upload(context, v, keys),
               pattern, options);
  }

  Pattern csr(const Dims& offsets, const Dims& columns, int64_t keys) const {
    return Pattern::from_csr(context, upload_indices(context, offsets, {std::ssize(offsets)}),
                             upload_indices(context, columns, {std::ssize(columns)}),
                             {std::ssize(offsets) - 1, keys});
  }

  Tensor vector(const Values& values) const {
    return upload(context, values, {std::ssize(values)});
  }
};

TEST_P(AttentionCases, AWorkedExampleWithAKeyMask) {
  const Values qk{1, 0, 0, 1, 1, 1};
  const Values v{1, 2, 3, 4, 5, 6};
  const double a = 0.625594;
  const std::vector<Values> expected{{1.660477, 2.660477, 0, 0, 1, 2},
                                     {0.669762, 0.330238, 1, 0},
                                     {-a, a, 0, 0, 0, 0},
                                     {-a, 0, a, 0, 0, 0},
                                     {1.669762, 1.669762, 0.330238, 0.330238, 0, 0}};
  const Tensor q = upload(context, qk, {1, 1, 3, 2});
  const auto [forward, grads] =
      run(q, q, upload(context, v, {1, 1, 3, 2}), csr({0, 2, 2, 4}, {0, 1, 0, 2}, 3),
          {.key_mask = vector({1, 1, 0}), .return_weights = true});
  const std::vector<Tensor> results{forward.output, *forward.weights, grads.q, grads.k, grads.v};

  const auto right = reference::attend({{1, 3, 3, 4, {0, 0, 2, 2}, {0, 1, 0, 2}},
                                        1,
                                        2,
                                        2,
                                        std::sqrt(0.5),
                                        qk,
                                        qk,
                                        v,
                                        {0, 0, 0, -INFINITY}},
                                       Values(6, 1), {});
  const std::vector<Values> of_reference{right.output, right.weights, right.q, right.k, right.v};
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_TRUE(is_close(results[i], expected[i])) << i;
    EXPECT_THAT(of_reference[i], ::testing::Pointwise(::testing::DoubleNear(1e-6), expected[i]));
  }
}

TEST_P(AttentionCases, ARowWithNothingToAttendToGivesZeros) {
  const Tensor bias = vector({0, 0, -INFINITY, -INFINITY});
  for (const Both& both : {average(csr({0, 2, 2}, {0, 1}, 2), {2, 4}),
                           average(csr({0, 2, 4}, {0, 1, 0, 1}, 2), {2, 4}, {.bias = bias})}) {
    EXPECT_THAT(download(both.forward.output), ElementsAre(3, 0));
    EXPECT_THAT(download(both.forward.statistics), ElementsAre(0, 0.5, 0, 0));
    EXPECT_THAT(download(both.grads.v), ElementsAre(0.5, 0.5));
    EXPECT_THAT(download(both.grads.q), Each(0));
  }
  const auto [forward, grads] = average(csr({0, 0, 0}, {}, 2), {2, 4}, {.bias = vector({})});
  for (const Tensor& result : {forward.output, grads.q, grads.k, grads.v}) {
    EXPECT_THAT(download(result), ElementsAre(0, 0));
  }
}

TEST_P(AttentionCases, UnsortedColumnsKeepTheCallersOrder) {
  const auto [forward, grads] = average(csr({0, 3}, {2, 0, 1}, 3), {8, 16, 24},
                                        {.bias = vector({std::log(5), 0, std::log(2)})});
  EXPECT_TRUE(is_close(forward.output, {20}));
  EXPECT_TRUE(is_close(*grads.bias, {2.5, -1.5, -1}));
}

TEST_P(AttentionCases, ARepeatedColumnIsAnEdgeOfItsOwn) {
  EXPECT_TRUE(is_close(average(csr({0, 3}, {0, 0, 1}, 2), {3, 9}).forward.output, {5}));
}

// One saved number, max + log(sum), would round the sum away.
TEST_P(AttentionCases, AHugeBiasOnAWholeRowChangesNothing) {
  for (const int64_t n : {2, 64}) {
    const Pattern full = Pattern::sliding_window(n, n, n);
    const auto [forward, grads] = average(full, Values(n, 3), {.bias = vector({-1e30})});
    EXPECT_TRUE(is_close(forward.output, Values(n, 3)));
    EXPECT_TRUE(is_close(grads.v, Values(n, 1)));
    EXPECT_THAT(download(*grads.bias), ElementsAre(0));
  }
}

TEST_P(AttentionCases, ANanReachesTheRowsThatAttendToItAndNoOthers) {
  Values tainted(64, 1);
  tainted.back() = NAN;
  const Tensor ones = filled({1, 1, 64, 1}, 1);
  const Tensor bad = upload(context, tainted, ones.shape());
  const Pattern causal = Pattern::sliding_window(64, 64, 0);
  for (const Both& both : {run(ones, bad, ones, causal), run(ones, ones, bad, causal)}) {
    for (const Tensor& result : {both.forward.output, both.grads.q}) {
      const Values rows = download(result);
      for (int row = 0; row < 64; ++row) EXPECT_EQ(std::isnan(rows[row]), row == 63) << row;
    }
  }
}

TEST_P(AttentionCases, HalvesConfineANanOrAnInfinityToo) {
  const Dims shape{1, 1, 64, 1};
  const auto ones_but = [&](int token, double value) {
    Values values(64, 1);
    values[token] = value;
    return upload(context, values, shape, DType::kFloat16);
  };
  const Tensor ones = ones_but(0, 1);
  const Pattern causal = Pattern::sliding_window(64, 64, 0);
  for (const double bad : {NAN, INFINITY}) {
    const Values out =
        download(sparse_attention(context, ones, ones, ones_but(63, bad), causal).output);
    const auto forward = sparse_attention(context, ones, ones, ones, causal);
    const auto grads =
        sparse_attention_backward(context, ones_but(0, bad), ones, ones, ones, causal, forward);
    const Values of_keys = download(grads.k);
    const Values of_values = download(grads.v);
    for (int token = 0; token < 64; ++token) {
      EXPECT_EQ(out[token] == 1, token != 63) << token;
      EXPECT_EQ(std::isfinite(of_keys[token]), token != 0) << token;
      EXPECT_EQ(std::isfinite(of_values[token]), token != 0) << token;
    }
  }
}

// Beside one strong key, each other weight is about 2^-25, which float16 cannot hold.
TEST_P(AttentionCases, TinyWeightsStillCountInFloat16) {
  constexpr int64_t kKeys = 256;
  Values keys(kKeys, -17.5);
  Values values(kKeys, 1000);
  keys[0] = values[0] = 0;
  const auto column = [&](const Values& of) {
    return upload(context, of, {1, 1, std::ssize(of), 1}, DType::kFloat16);
  };
  const Pattern full = Pattern::blocks(context, upload(context, {1}, {1, 1}), {4, kKeys});
  const double rest = (kKeys - 1) * std::exp(-17.5);
  EXPECT_TRUE(is_close(
      sparse_attention(context, column(Values(4, 1)), column(keys), column(values), full).output,
      Values(4, 1000 * rest / (1 + rest)), 0x1p-10));
}

TEST_P(AttentionCases, DropoutKeepsItsShareAndFollowsTheSeed) {
  constexpr int64_t kRows = 400;
  const auto kept = [&](double chance, uint64_t seed) {
    return download(average(Pattern::sliding_window(kRows, 0, 0), Values(kRows, 1),
                            {.dropout = chance, .seed = seed})
                        .forward.output);
  };
  const Values some = kept(0.75, 1);
  EXPECT_THAT(some, Each(::testing::AnyOf(0, 4)));
  EXPECT_NEAR(std::accumulate(some.begin(), some.end(), 0.0) / kRows, 1, 0.3);
  EXPECT_EQ(some, kept(0.75, 1));
  EXPECT_NE(some, kept(0.75, 2));
  EXPECT_THAT(kept(1, 1), Each(0));
}

TEST_P(AttentionCases, ResultsLieInMemoryAsTheirInputsDo) {
  const Tensor by_token = upload(context, random_values(random, 30, DType::kFloat32), {1, 5, 2, 3});
  const Tensor x = by_token.as_strided({1, 2, 5, 3}, {30, 3, 6, 1});
  const Tensor copy = x.to(context);
  const Pattern pattern = Pattern::sliding_window(5, 1, 1);
  const Both strided = run(x, x, copy, pattern);
  const Both plain = run(copy, copy, copy, pattern);
  EXPECT_EQ(strided.forward.output.strides(), x.strides());
  EXPECT_EQ(strided.grads.k.strides(), x.strides());
  EXPECT_TRUE(strided.grads.v.is_contiguous());
  EXPECT_EQ(download(strided.forward.output), download(plain.forward.output));
  EXPECT_EQ(download(strided.grads.k), download(plain.grads.k));
}

TEST_P(AttentionCases, RefusesArgumentsThatDoNotFit) {
  const Pattern p = Pattern::sliding_window(3, 0, 0);
  const Tensor x = filled({1, 2, 3, 4});
  const auto with = [&](const SparseAttentionOptions& options) { return run(x, x, x, p, options); };
  EXPECT_ERROR(ValueError, "q must have 4 axes", run(vector({1}), x, x, p));
  EXPECT_ERROR(ValueError, "the pattern's 3 and 3 tokens", run(filled({1, 3, 2, 4}), x, x, p));
  EXPECT_ERROR(ValueError, "k must have shape [1, 2, 3, 5]", run(filled({1, 2, 3, 5}), x, x, p));
  EXPECT_ERROR(ValueError, "those of k, got 3 and 2", run(filled({1, 3, 3, 4}), x, x, p));
  EXPECT_ERROR(ValueError, "at least 1 wide", run(x, x, filled({1, 2, 3, 0}), p));
  EXPECT_ERROR(TypeError, "v must be float32",
               run(x, x, Tensor::zeros(context, x.shape(), DType::kFloat64), p));
  EXPECT_ERROR(ValueError, "batch shape", run(x, x, x, scattered(3, 3, 2, {3}).pattern));
  EXPECT_ERROR(ValueError, "scale must be finite", with({.scale = NAN}));
  EXPECT_ERROR(ValueError, "bias must broadcast to shape [1, 2, 3]",
               with({.bias = vector({1, 2})}));
  EXPECT_ERROR(ValueError, "key_mask must be bool or hold only 0 and 1",
               with({.key_mask = vector({0, -INFINITY, 0})}));
  EXPECT_ERROR(ValueError, "attn_mask must broadcast", with({.attn_mask = x}));
  EXPECT_ERROR(ValueError, "edge_keys must have shape", with({.edge_keys = vector({1})}));
  EXPECT_ERROR(ValueError, "dropout must be from 0 to 1, got 1.5", with({.dropout = 1.5}));
  EXPECT_ERROR(
      ValueError, "grad_weights needs the weights",
      sparse_attention_backward(context, x, x, x, x, p, with({}).forward, {}, {.grad_weights = x}));
}

SKERRY_TEST_ON(places(), AttentionCases);

}  // namespace
}  // namespace skerry::testing
