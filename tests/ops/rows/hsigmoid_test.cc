#include "skerry/rows/hsigmoid.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/rows/fixture.h"

namespace skerry::testing {
namespace {

class HSigmoidTest : public RowsFixture {
 protected:
  Tensor wide(const Values& values, const Dims& shape) const {
    return upload(context, values, shape, DType::kFloat64);
  }

  /// Small enough that most logits are not saturated.
  Values random_weights(int64_t count, DType dtype) {
    Values values = random_values(random, count, dtype);
    for (double& value : values) value /= 8;
    return download(upload(Context(), values, {count}, dtype));
  }

  TreePaths tables_of(const std::vector<reference::Path>& paths, int64_t length) const {
    Dims table;
    Dims code;
    for (const reference::Path& path : paths) {
      for (int64_t j = 0; j < length; ++j) {
        // What follows the first negative node must not count.
        table.push_back(j < std::ssize(path) ? path[j].node : (j == std::ssize(path) ? -7 : 9999));
        code.push_back(j < std::ssize(path) && path[j].bit ? 5 : 0);
      }
    }
    return {upload_indices(context, table, {std::ssize(paths), length}),
            upload_indices(context, code, {std::ssize(paths), length}, DType::kInt64)};
  }

  std::vector<reference::Path> paths_to_all(const ClassTree& tree) const {
    Dims labels(tree.num_classes());
    std::iota(labels.begin(), labels.end(), 0);
    const TreePaths tables = tree.paths(context, ids(labels));
    const Dims nodes = download_indices(tables.table);
    const Dims bits = download_indices(tables.code);
    std::vector<reference::Path> paths(labels.size());
    for (int64_t k = 0; k < std::ssize(nodes); ++k) {
      if (nodes[k] >= 0) paths[k / tree.depth()].push_back({nodes[k], bits[k] == 1});
    }
    return paths;
  }
};

TEST_P(HSigmoidTest, WorkedExample) {
  const Tensor x = wide({1, 2, 1, 2}, {2, 2});
  const Tensor weight = wide({0.5, -0.5, 1, 0.25}, {2, 2});
  const HSigmoidOptions options{.bias = wide({0, 0.5}, {2, 1})};
  EXPECT_THAT(download(hsigmoid_loss(context, x, ids({0, 2}), 3, weight, options)),
              printed_as({0.974077, 0.601005}));
  const HSigmoidGradients grads =
      hsigmoid_loss_backward(context, wide({1, 1}, {2, 1}), x, ids({0, 2}), 3, weight, options);
  EXPECT_THAT(download(grads.x), printed_as({-0.311230, 0.311230, 0.069567, -0.218571}));
  EXPECT_THAT(download(*grads.bias), printed_as({-0.244919, -0.119203}));
  EXPECT_THAT(download(grads.weight.values()),
              printed_as({-0.244919, -0.489837, -0.119203, -0.238406}));
}

TEST_P(HSigmoidTest, MatchesTheReferenceOnBothKindsOfPath) {
  constexpr int64_t kSamples = 9;
  bool is_custom = false;
  for_each_format([&](DType dtype, int64_t width) {
    const int64_t classes = random_int(random, 2, 40);
    const int64_t nodes = classes - 1;
    const Dims labels = random_ids(kSamples, classes);
    std::vector<reference::Path> paths;
    for (const int64_t label : labels) paths.push_back(reference::default_path(label, classes));
    const Values bias = random_values(random, nodes, dtype);
    HSigmoidOptions options{.bias = matrix(bias, {nodes}, dtype)};
    is_custom = !is_custom;
    if (is_custom) {
      paths[0].clear();
      for (const int64_t node : random_ids(30, nodes)) paths[1].push_back({node, node % 3 == 0});
      options.paths = tables_of(paths, 37);
    }
    const Values x = random_values(random, kSamples * width, dtype);
    const Values weight = random_weights(nodes * width, dtype);
    const Values grad = random_values(random, kSamples, dtype);
    const auto expected = reference::hsigmoid(paths, x, weight, bias, width, grad);
    const Tensor input = matrix(x, {kSamples, width}, dtype);
    const Tensor table = matrix(weight, {nodes, width}, dtype);
    EXPECT_TRUE(is_close(hsigmoid_loss(context, input, ids(labels), classes, table, options),
                         expected.loss));
    const HSigmoidGradients grads = hsigmoid_loss_backward(
        context, matrix(grad, {kSamples, 1}, dtype), input, ids(labels), classes, table, options);
    EXPECT_TRUE(is_close(grads.x, expected.grad_x));
    expect_rows(grads.weight, expected.grad_weight);
    EXPECT_TRUE(is_close(*grads.bias, expected.grad_bias.dense(nodes)));
  });
}

TEST_P(HSigmoidTest, TheBiasMayHaveAnyDtype) {
  for (const DType dtype : kRealDtypes) {
    for (const DType bias_dtype : kRealDtypes) {
      const Tensor zeros = upload(context, {0, 0}, {2, 1}, dtype);
      const Tensor grad = upload(context, {1, 4}, {2, 1}, dtype);
      const Tensor bias = upload(context, {0, 0}, {2}, bias_dtype);
      const auto grads =
          hsigmoid_loss_backward(context, grad, zeros, ids({0, 2}), 3, zeros, {bias});
      EXPECT_EQ(grads.bias->dtype(), bias_dtype);
      EXPECT_THAT(download(*grads.bias), ElementsAre(1.5, -2));
    }
  }
}

TEST_P(HSigmoidTest, GradientsRepeat) {
  const int64_t samples = device == cpu() ? 3000 : 140;
  const Tensor x = upload(context, random_weights(samples * 5, DType::kFloat32), {samples, 5});
  const Tensor weight = upload(context, random_weights(99 * 5, DType::kFloat32), {99, 5});
  const Tensor grad = upload(context, Values(samples, 1), {samples, 1});
  const Tensor label = ids(random_ids(samples, 100));
  same_bits_every_way(device, [&] {
    return hsigmoid_loss_backward(context, grad, x, label, 100, weight).weight.values();
  });
}

TEST_P(HSigmoidTest, ExtremesKeepTheirDigits) {
  const ClassTree two = ClassTree::balanced(context, 2);
  const Tensor one = upload(context, {1}, {1, 1});
  for_each_simd_target(device, [&] {
    const Tensor thirty = upload(context, {30}, {1, 1});
    EXPECT_THAT(download(hsigmoid_log_prob(context, one, two, thirty)),
                ElementsAre(-30, DoubleNear(-9.3576e-14, 1e-18)));
    EXPECT_THAT(download(hsigmoid_loss_backward(context, one, one, ids({0}), 2, thirty).x),
                ElementsAre(30));
    const Tensor x = upload(context, {30, 1e30, INFINITY, INFINITY, NAN}, {5, 1});
    EXPECT_THAT(download(hsigmoid_loss(context, x, ids({0, 0, 0, 1, 1}), 2, one)),
                ElementsAre(30, 1e30F, INFINITY, 0, ::testing::IsNan()));
  });

  const ClassTree three = ClassTree::balanced(context, 3);
  const Tensor zeros = upload(context, {0, 0}, {2, 1});
  const Values expected{std::log(0.5), std::log(0.25), std::log(0.25)};
  EXPECT_THAT(download(hsigmoid_log_prob(context, one, three, zeros)), printed_as(expected));
  const TopClasses top = hsigmoid_top_k(context, one, three, 3, zeros);
  EXPECT_THAT(download(top.log_probs), printed_as(expected));
  EXPECT_THAT(download_indices(top.classes), ElementsAre(0, 1, 2));
}

TEST_P(HSigmoidTest, LogProbAndTopKMatchTheReference) {
  constexpr int64_t kClasses = 70;
  Values counts(kClasses);
  for (double& count : counts) count = std::exp2(random_int(random, 0, 12));
  const ClassTree tree = ClassTree::huffman(context, counts);
  const std::vector<reference::Path> paths = paths_to_all(tree);
  for_each_format([&](DType dtype, int64_t width) {
    if (device != cpu() && width > 7 && dtype != DType::kFloat32) return;
    const Values x = random_values(random, 2 * width, dtype);
    const Values weight = random_weights((kClasses - 1) * width, dtype);
    const Values bias = random_values(random, kClasses - 1, dtype);
    const int64_t k = random_int(random, 1, 9);
    Values log_probs;
    Values top_log_probs;
    Dims top_classes;
    for (int64_t sample = 0; sample < 2; ++sample) {
      reference::RowMap copies{width};
      for (int64_t c = 0; c < kClasses; ++c) copies.add(c, 1, x, sample);
      const Values losses =
          reference::hsigmoid(paths, copies.values(), weight, bias, width, counts).loss;
      Dims order(kClasses);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::sort(order, {}, [&](int64_t c) { return std::pair(losses[c], c); });
      for (const double loss : losses) log_probs.push_back(-loss);
      for (int64_t i = 0; i < k; ++i) {
        top_classes.push_back(order[i]);
        top_log_probs.push_back(-losses[order[i]]);
      }
    }
    const Tensor input = matrix(x, {2, width}, dtype);
    const Tensor table = matrix(weight, {kClasses - 1, width}, dtype);
    const Tensor b = upload(context, bias, {kClasses - 1}, dtype);
    EXPECT_TRUE(is_close(hsigmoid_log_prob(context, input, tree, table, b), log_probs));
    const TopClasses top = hsigmoid_top_k(context, input, tree, k, table, b);
    EXPECT_EQ(download_indices(top.classes), top_classes);
    EXPECT_TRUE(is_close(top.log_probs, top_log_probs));
  });
}

TEST_P(HSigmoidTest, TreesHaveTheRightDepths) {
  const auto depths = [&](const ClassTree& tree) {
    Dims lengths;
    for (const reference::Path& path : paths_to_all(tree)) lengths.push_back(std::ssize(path));
    return lengths;
  };
  const ClassTree tree = ClassTree::huffman(context, Values{45, 13, 12, 16, 9, 5});
  EXPECT_THAT(depths(tree), ElementsAre(1, 3, 3, 3, 4, 4));
  EXPECT_EQ(depths(ClassTree::from_children(context, tree.children())), depths(tree));
  EXPECT_EQ(ClassTree::huffman(context, Values(64, 0)).depth(), 6);
  EXPECT_THAT(depths(ClassTree::balanced(context, 5)), ElementsAre(2, 2, 2, 3, 3));
}

TEST_P(HSigmoidTest, RefusesBadLabelsPathsAndTrees) {
  const Tensor x = upload(context, {1}, {1, 1});
  const Tensor weight = upload(context, {1, 2, 3, 4}, {4, 1});
  const auto from_children = [&](const Dims& children) {
    ClassTree::from_children(context, upload_indices(context, children, {2, 2}));
  };
  EXPECT_ERROR(IndexError, "hsigmoid_loss: label must be in [0, 5), got 5 at position 0",
               hsigmoid_loss(context, x, ids({5}), 5, weight));
  EXPECT_ERROR(ValueError, "weight must have 5 rows for 6 classes",
               hsigmoid_loss(context, x, ids({5}), 6, weight));
  EXPECT_ERROR(
      IndexError, "below the weight's 4 rows, got 4 at [0, 1]",
      hsigmoid_loss(context, x, {}, 0, weight, {.paths = tables_of({{{0, true}, {4, true}}}, 2)}));
  EXPECT_ERROR(IndexError, "got -1", ClassTree::balanced(context, 5).paths(context, ids({-1})));
  EXPECT_ERROR(ValueError, "k must be from 0 to the 5 classes, got 6",
               hsigmoid_top_k(context, x, ClassTree::balanced(context, 5), 6, weight));
  EXPECT_ERROR(IndexError, "later nodes, got 4 at [1, 1]", from_children({0, 1, 2, 4}));
  EXPECT_ERROR(ValueError, "got 1 again at [1, 0]", from_children({1, 4, 1, 2}));
  EXPECT_ERROR(ValueError, "got -1 at position 1", ClassTree::huffman(context, Values{1, -1}));
}

SKERRY_TEST_ON(places(), HSigmoidTest);

}  // namespace
}  // namespace skerry::testing
