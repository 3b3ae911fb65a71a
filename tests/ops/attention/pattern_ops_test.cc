#include "skerry/attention/pattern_ops.h"

#include <cmath>

#include "base/math.h"
#include "ops/attention/graphs.h"
#include "support/errors.h"

namespace skerry::testing {
namespace {

using ::testing::ElementsAre;

class PatternOpsTest : public GraphTest {
 protected:
  /// All three ops and their gradients. `members` has one for each slice of `leading`.
  void expect_matches(const Graph& graph, const Dims& leading, const Dims& members, int64_t width,
                      DType dtype, std::optional<Layout> layout = {}) {
    SCOPED_TRACE(graph.pattern.summary() + ", width " + std::to_string(width));
    const reference::EdgeLists edges = graph.for_slices(members);
    const Pattern& p = graph.pattern;
    const auto operand = [&](const Dims& own) {
      Dims shape = leading;
      shape.insert(shape.end(), own.begin(), own.end());
      Tensor tensor =
          upload(context, random_values(random, *checked_product(shape), dtype), shape, dtype);
      return layout ? relaid(context, tensor, *layout) : tensor;
    };
    const Tensor a = operand({edges.num_rows, width});
    const Tensor b = operand({edges.num_columns, width});
    const Tensor x = operand({edges.nnz});
    const Tensor y = sparse_softmax(context, operand({edges.nnz}), p);
    const Values products = reference::sddmm(edges, download(a), download(b), width);
    const Values by_row = reference::spmm(edges, download(x), download(b), width);
    const Values by_column = reference::spmm(edges.transposed(), download(x), download(a), width);
    const std::vector<Values> expected{
        products,
        by_row,
        by_row,
        by_column,
        products,
        by_column,
        reference::softmax(edges, download(x)),
        reference::softmax_backward(edges, download(x), download(y))};
    const auto run = [&]() -> std::vector<Tensor> {
      const SddmmGradients of_sddmm = sddmm_backward(context, x, a, b, p);
      const SpmmGradients of_spmm = spmm_backward(context, a, x, p, b);
      return {sddmm(context, a, b, p),
              spmm(context, x, p, b),
              *of_sddmm.a,
              *of_sddmm.b,
              *of_spmm.values,
              *of_spmm.b,
              sparse_softmax(context, x, p),
              sparse_softmax_backward(context, x, y, p)};
    };
    for_each_simd_target(device, [&] {
      const std::vector<Tensor> results = repeatably(device, run);
      for (size_t i = 0; i < results.size(); ++i) {
        EXPECT_TRUE(is_close(results[i], expected[i])) << "result " << i;
      }
    });
  }

  /// Means, maxima and additive scores, for two slices. Operands are quarters, so that products are
  /// exact and ties are many.
  void expect_others_match(const Graph& graph, const Dims& members, int64_t width, DType dtype) {
    SCOPED_TRACE(graph.pattern.summary() + ", width " + std::to_string(width));
    const reference::EdgeLists edges = graph.for_slices(members);
    const Pattern& p = graph.pattern;
    const auto operand = [&](const Dims& shape) {
      Values values(*checked_product(shape));
      for (double& value : values) value = 0.25 * static_cast<double>(random_int(random, -6, 6));
      return upload(context, values, shape, dtype);
    };
    const Tensor a = operand({2, edges.num_rows, width});
    const Tensor b = operand({edges.num_columns, 2, width}).permute({1, 0, 2});
    const Tensor x = operand({2, edges.nnz});
    const Tensor w = operand({2, width});
    std::vector<Values> expected;
    for (const reference::Product& product :
         {reference::spmm_mean(edges, download(x), download(b), download(a), width),
          reference::spmm_max(edges, download(x), download(b), download(a), width),
          reference::additive_scores(edges, download(a), download(b), download(w), download(x),
                                     width, 0.3)}) {
      expected.insert(expected.end(), {product.result, product.left, product.right});
      if (!product.weight.empty()) expected.push_back(product.weight);
    }
    const auto run = [&] {
      std::vector<Tensor> all;
      for (const Pooling reduce : {Pooling::kMean, Pooling::kMax}) {
        const SpmmGradients grads = spmm_backward(context, a, x, p, b, {.reduce = reduce});
        all.insert(all.end(), {spmm(context, x, p, b, reduce), *grads.values, *grads.b});
      }
      const AdditiveScoresGradients grads = additive_scores_backward(context, x, a, b, w, p, 0.3);
      all.insert(all.end(),
                 {additive_scores(context, a, b, w, p, 0.3), grads.a, grads.b, grads.weight});
      return all;
    };
    for_each_simd_target(device, [&] {
      const std::vector<Tensor> results = repeatably(device, run);
      for (size_t i = 0; i < results.size(); ++i) {
        EXPECT_TRUE(is_close(results[i], expected[i])) << "result " << i;
      }
    });
  }
};

TEST_P(PatternOpsTest, MeansMaximaAndAdditiveScoresMatchTheReference) {
  expect_others_match(mixed(true, {2}), {0, 1}, 3, DType::kFloat32);
  for (const DType dtype : kRealDtypes) {
    for (const int64_t width : {16, 125})
      expect_others_match(scattered(9, 7, 20), {0, 0}, width, dtype);
  }
}

TEST_P(PatternOpsTest, AMaximumMayBeNegativeOrNanAndIsZeroWithoutEntries) {
  const Pattern p = from_edges({0, 0, 2, 2}, {0, 1, 2, 0}, {3, 3}).pattern;
  const Values out = download(spmm(context, upload(context, {1, 1, 1, 1}, {4}), p,
                                   upload(context, {-2, -3, NAN}, {3, 1}), Pooling::kMax));
  EXPECT_THAT(out, ElementsAre(-2, 0, ::testing::IsNan()));
}

TEST_P(PatternOpsTest, ScatteredHubsAreSummedInPieces) {
  expect_matches(scattered(2, 900, is_small() ? 700 : 5000), {2}, {0, 0}, 9, DType::kFloat32);
}

TEST_P(PatternOpsTest, RangesAreRowsOfNeighbouringColumns) {
  const auto list = [&](const Dims& values) { return upload_indices(context, values, {3}); };
  const Graph graph = listed(Pattern::from_ranges(context, list({1, 4, 0}), list({3, 2, 1}), 4));
  EXPECT_THAT(graph.rows, ElementsAre(0, 0, 2));
  EXPECT_THAT(graph.columns, ElementsAre(1, 2, 0));
  EXPECT_ERROR(IndexError, "ends must be at least 0 and below 5, got 5 at element 1",
               Pattern::from_ranges(context, list({0, 0, 0}), list({1, 5, 1}), 4));
}

TEST_P(PatternOpsTest, MatchTheReferenceInEveryDtype) {
  const Graph graph = mixed(true);
  for (const DType dtype : kRealDtypes) expect_matches(graph, {}, {0}, 19, dtype);
}

TEST_P(PatternOpsTest, TakeAnyWidth) {
  const Graph graph = is_small() ? scattered(9, 7, 40) : mixed();
  for (const int64_t width : {1, 16, 64, 150}) {
    expect_matches(graph, {}, {0}, width, DType::kFloat32);
  }
}

TEST_P(PatternOpsTest, TakeLeadingAxesAndBatchesOfPatterns) {
  expect_matches(scattered(5, 4, 12), {2, 1, 2}, {0, 0, 0, 0}, 3, DType::kFloat32);
  expect_matches(scattered(5, 4, 12, {2, 1, 2}), {2, 1, 2}, {0, 1, 2, 3}, 3, DType::kFloat64);
  expect_matches(mixed(true, {2}), {2}, {0, 1}, 8, DType::kFloat32);
}

TEST_P(PatternOpsTest, TakeLongRowsAmongShortOnes) {
  expect_matches(listed(Pattern::sliding_window(300, 0, 1, {7, 290})), {2}, {0, 0}, 4,
                 DType::kFloat32);
}

TEST_P(PatternOpsTest, TakeOddLayouts) {
  const Graph graph = is_small() ? scattered(9, 7, 40) : mixed();
  for (const Layout layout : kOddLayouts)
    expect_matches(graph, {}, {0}, 5, DType::kFloat32, layout);
}

TEST_P(PatternOpsTest, ANanReachesOnlyTheRowsThatListIt) {
  const Pattern causal = Pattern::sliding_window(64, 64, 0);
  Values b(64, 1);
  b.back() = NAN;
  const Values out =
      download(spmm(context, upload(context, Values(causal.nnz(), 1), {causal.nnz()}), causal,
                    upload(context, b, {64, 1})));
  for (int row = 0; row < 63; ++row) EXPECT_EQ(out[row], row + 1);
  EXPECT_TRUE(std::isnan(out[63]));
}

TEST_P(PatternOpsTest, SoftmaxTakesHugeValuesAndRowsOfMinusInfinity) {
  const Pattern p = from_edges({0, 1, 0, 1, 2, 2}, {0, 0, 1, 1, 0, 1}, {3, 2}).pattern;
  const Tensor y = sparse_softmax(
      context, upload(context, {1e30, -INFINITY, 1e30, -INFINITY, -INFINITY, -1e30}, {6}), p);
  EXPECT_THAT(download(y), ElementsAre(0.5, 0, 0.5, 0, 0, 1));
  const Tensor grad = upload(context, {4, NAN, 0, 1, INFINITY, 3}, {6});
  EXPECT_THAT(download(sparse_softmax_backward(context, grad, y, p)),
              ElementsAre(1, 0, -1, 0, 0, 0));
}

TEST_P(PatternOpsTest, EmptyOperandsGiveZeros) {
  const Pattern none = from_edges({}, {}, {2, 3}).pattern;
  const Tensor values = upload(context, {}, {0});
  EXPECT_THAT(download(spmm(context, values, none, upload(context, {1, 2, 3}, {3, 1}))),
              ElementsAre(0, 0));
  EXPECT_EQ(sparse_softmax(context, values, none).size(), 0);
  const Tensor narrow = upload(context, {}, {1, 0});
  EXPECT_THAT(download(sddmm(context, narrow, narrow, Pattern::sliding_window(1, 0, 0))),
              ElementsAre(0));
}

TEST_P(PatternOpsTest, RefuseOperandsThatDoNotFit) {
  const Pattern p = scattered(2, 3, 4).pattern;
  const auto zeros = [&](const Dims& shape, DType dtype = DType::kFloat32) {
    return Tensor::zeros(context, shape, dtype);
  };
  EXPECT_ERROR(ValueError, "sddmm: b must have shape [3, 5], got [3, 6]",
               sddmm(context, zeros({2, 5}), zeros({3, 6}), p));
  EXPECT_ERROR(ValueError, "spmm: b must have shape [3, 5]",
               spmm(context, zeros({4}), p, zeros({4, 5})));
  EXPECT_ERROR(ValueError, "values must have shape [2, 4]",
               spmm(context, zeros({4}), p, zeros({2, 3, 5})));
  EXPECT_ERROR(ValueError, "[..., nnz]", sparse_softmax(context, zeros({}), p));
  EXPECT_ERROR(TypeError, "got int32", sparse_softmax(context, zeros({4}, DType::kInt32), p));
  EXPECT_ERROR(ValueError, "batch shape must fit the leading axes [3], got [2]",
               sparse_softmax(context, zeros({3, 4}), scattered(2, 3, 4, {2}).pattern));
}

SKERRY_TEST_ON(places(), PatternOpsTest);

}  // namespace
}  // namespace skerry::testing
