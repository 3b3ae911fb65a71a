// Random operands against the reference.
#include "skerry/attention/sparse_attention.h"

#include <cmath>

#include "base/math.h"
#include "ops/attention/dropout.h"
#include "ops/attention/graphs.h"

namespace skerry::testing {
namespace {

struct Call {
  int64_t batches = 1;
  int64_t heads = 1;
  int64_t key_heads = 1;
  int64_t key_width = 16;
  int64_t value_width = 16;
  DType dtype = DType::kFloat32;
  Dims members = {};      // By slice. None if the pattern is shared.
  Dims bias_slices = {};  // The bias's first two axes, if there is one.
  bool masks = false;     // They come with NaNs wherever they make an operand unreachable.
  bool edges = false;
  double dropout = 0;
  bool weights = false;
  std::optional<Layout> layout = {};
};

class SparseAttentionTest : public GraphTest {
 protected:
  Values draw(const Call& call, int64_t count) { return random_values(random, count, call.dtype); }

  Tensor place(const Call& call, const Values& values, const Dims& shape) const {
    Tensor tensor = upload(context, values, shape, call.dtype);
    return call.layout ? relaid(context, tensor, *call.layout) : tensor;
  }

  /// Adds both masks to `options`, and their effect to `in`.
  void add_masks(const Call& call, reference::Attention& in, SparseAttentionOptions& options) {
    const reference::EdgeLists& edges = in.edges;
    const int64_t n = edges.num_columns;
    Values keys(call.batches * n);
    Values cells(edges.num_rows * n);
    for (double& keeps : keys) keeps = random_int(random, 0, 4) > 0 ? 1 : 0;
    for (double& keeps : cells) keeps = random_int(random, 0, 4) > 0 ? 1 : 0;
    std::fill_n(cells.begin() + 3 * n, n, 0);
    options.key_mask = place(call, keys, {call.batches, n});
    options.attn_mask = place(call, cells, {edges.num_rows, n});
    in.bias.resize(edges.size());
    for (int64_t e = 0; e < edges.size(); ++e) {
      if (keys[edges.slice_of(e) / call.heads * n + edges.columns[e]] == 0 ||
          cells[edges.rows[e] * n + edges.columns[e]] == 0) {
        in.bias[e] = -INFINITY;
      }
    }
  }

  /// Puts NaNs into all vectors that no kept entry reads.
  static void poison(reference::Attention& in, Values& grad_output) {
    const reference::EdgeLists& edges = in.edges;
    std::vector<bool> entries(edges.size());
    std::vector<bool> rows(edges.slices * edges.num_rows);
    std::vector<bool> columns(edges.slices / in.group * edges.num_columns);
    for (int64_t e = 0; e < edges.size(); ++e) {
      if (std::isinf(in.bias[e])) continue;
      entries[e] = rows[edges.stacked_row(e)] = true;
      columns[edges.slice_of(e) / in.group * edges.num_columns + edges.columns[e]] = true;
    }
    for (const auto& [values, read] : {std::pair{&in.q, &rows},
                                       {&grad_output, &rows},
                                       {&in.k, &columns},
                                       {&in.v, &columns},
                                       {&in.edge_keys, &entries},
                                       {&in.edge_values, &entries}}) {
      for (size_t i = 0; i < values->size(); ++i) {
        if (!(*read)[i / (values->size() / read->size())]) (*values)[i] = NAN;
      }
    }
  }

  void expect_matches(const Graph& graph, const Call& call) {
    SCOPED_TRACE(graph.pattern.summary() + ", width " + std::to_string(call.key_width));
    const Pattern& p = graph.pattern;
    const auto [b, h, hk, d, dv] =
        std::tie(call.batches, call.heads, call.key_heads, call.key_width, call.value_width);
    const int64_t m = p.num_rows();
    const int64_t n = p.num_columns();
    const int64_t nnz = p.nnz();
    reference::Attention in{
        .edges = call.members.empty() ? graph.shared_by(b * h) : graph.for_slices(call.members),
        .group = h / hk,
        .key_width = d,
        .value_width = dv,
        .scale = 1 / std::sqrt(static_cast<double>(d)),
        .q = draw(call, b * h * m * d),
        .k = draw(call, b * hk * n * d),
        .v = draw(call, b * hk * n * dv)};
    Values grad_output = draw(call, b * h * m * dv);
    const Values grad_weights = draw(call, call.weights ? b * h * nnz : 0);
    SparseAttentionOptions options{
        .dropout = call.dropout, .seed = random(), .return_weights = call.weights};
    const Dims& biased = call.bias_slices;
    const auto bias_index = [&, heads = h](int64_t e) {
      return (e / nnz / heads % biased[0] * biased[1] + e / nnz % biased[1]) * nnz + e % nnz;
    };
    if (!biased.empty()) {
      const Values bias = draw(call, *checked_product(biased, nnz));
      options.bias = place(call, bias, {biased[0], biased[1], nnz});
      for (int64_t e = 0; e < b * h * nnz; ++e) in.bias.push_back(bias[bias_index(e)]);
    }
    const auto dropout = attention::Dropout::with_chance(call.dropout, options.seed);
    for (int64_t e = 0; e < b * h * nnz; ++e) {
      in.kept.push_back(dropout.keeps(dropout.key_of(e / nnz), e % nnz) ? dropout.gain : 0);
    }
    in.edge_keys = draw(call, call.edges ? b * h * nnz * d : 0);
    in.edge_values = draw(call, call.edges ? b * h * nnz * dv : 0);
    if (call.masks) {
      add_masks(call, in, options);
      poison(in, grad_output);
    }
    if (call.edges) {
      options.edge_keys = place(call, in.edge_keys, {b, h, nnz, d});
      options.edge_values = place(call, in.edge_values, {b, h, nnz, dv});
    }

    const reference::AttentionResults right = reference::attend(in, grad_output, grad_weights);
    std::vector<Values> expected{right.output, right.q, right.k, right.v};
    if (call.weights) expected.push_back(right.weights);
    if (options.bias) {
      Values& sums = expected.emplace_back(options.bias->size());
      for (int64_t e = 0; e < b * h * nnz; ++e) sums[bias_index(e)] += right.bias[e];
    }
    if (call.edges) expected.insert(expected.end(), {right.edge_keys, right.edge_values});

    const Tensor q = place(call, in.q, {b, h, m, d});
    const Tensor k = place(call, in.k, {b, hk, n, d});
    const Tensor v = place(call, in.v, {b, hk, n, dv});
    const Tensor grad = place(call, grad_output, {b, h, m, dv});
    SparseAttentionBackwardOptions backward;
    if (call.weights) backward.grad_weights = place(call, grad_weights, {b, h, nnz});
    const auto run = [&] {
      const auto forward = sparse_attention(context, q, k, v, p, options);
      const auto g =
          sparse_attention_backward(context, grad, q, k, v, p, forward, options, backward);
      std::vector<Tensor> results{forward.output, g.q, g.k, g.v};
      for (const auto& extra : {forward.weights, g.bias, g.edge_keys, g.edge_values}) {
        if (extra) results.push_back(*extra);
      }
      return results;
    };
    for_each_simd_target(device, [&] {
      const std::vector<Tensor> results = repeatably(device, run);
      ASSERT_EQ(results.size(), expected.size());
      for (size_t i = 0; i < results.size(); ++i) {
        EXPECT_TRUE(is_close(results[i], expected[i])) << "result " << i;
      }
    });
  }
};

TEST_P(SparseAttentionTest, MatchesTheReferenceInEveryDtype) {
  const Graph graph = mixed(true);
  for (const DType dtype : kRealDtypes) expect_matches(graph, {.dtype = dtype});
}

TEST_P(SparseAttentionTest, MatchesOnWindowsAndBlocks) {
  const Tensor layout = upload(context, {1, 0, 1, 0, 0, 0, 1, 1, 0}, {3, 3});
  const int64_t n = is_small() ? 80 : 300;
  for (const Pattern& pattern :
       {Pattern::sliding_window(n, 67, 0), Pattern::sliding_window(n, 40, 41, {0, 70}),
        Pattern::blocks(context, layout, {32, 48}, {70, 100})}) {
    expect_matches(listed(pattern), {.dtype = is_small() ? DType::kBFloat16 : DType::kFloat32});
  }
}

// On the CPU, narrow heads have a kernel of their own for such a pattern.
TEST_P(SparseAttentionTest, MatchesOnLongStretchesOfRowsWithOneRange) {
  if (is_small()) return;
  Dims ranges(800, 0);
  std::fill_n(ranges.begin() + 250, 150, 30);
  std::fill_n(ranges.begin() + 400, 250, 77);
  std::fill_n(ranges.begin() + 650, 150, 35);
  const Tensor both = upload_indices(context, ranges, {2, 400});
  const Graph graph =
      listed(Pattern::from_ranges(context, both.select(0, 0), both.select(0, 1), 80));
  expect_matches(graph, {.batches = 2, .heads = 2, .layout = Layout::kPadded});
  expect_matches(graph, {.key_width = 18, .value_width = 18, .dtype = DType::kFloat16});
  expect_matches(graph, {.key_width = 3, .value_width = 3, .dtype = DType::kBFloat16});
}

// Its entries are numbered along the rows, so per-entry arrays move a stretch at a time.
TEST_P(SparseAttentionTest, TakesAllOptionsOnAWindow) {
  expect_matches(listed(Pattern::sliding_window(is_small() ? 70 : 200, 70, 66)),
                 {.bias_slices = {1, 1}, .masks = true, .dropout = 0.25, .weights = true});
}

TEST_P(SparseAttentionTest, TakesAnyHeadSize) {
  const Graph graph = is_small() ? scattered(5, 6, 20) : mixed();
  for (const auto& [d, dv] : {std::pair{1, 3}, {64, 64}, {40, 130}, {600, 7}}) {
    expect_matches(graph, {.key_width = d, .value_width = dv});
  }
}

TEST_P(SparseAttentionTest, GroupsHeadsAndGivesEachItsPattern) {
  const auto graph = [&](const Dims& batch) { return scattered(9, 7, 30, batch); };
  expect_matches(graph({}), {.batches = 2, .heads = 6, .key_heads = 2, .bias_slices = {1, 6}});
  expect_matches(graph({2, 1}), {.batches = 2, .heads = 2, .members = {0, 0, 1, 1}});
  expect_matches(graph({2}), {.batches = 2, .heads = 2, .members = {0, 1, 0, 1}});
  expect_matches(graph({4}),
                 {.batches = 2, .heads = 2, .members = {0, 1, 2, 3}, .bias_slices = {2, 1}});
  expect_matches(mixed(true, {1, 2}), {.heads = 2, .members = {0, 1}, .bias_slices = {1, 1}});
}

TEST_P(SparseAttentionTest, TakesAllOptionsAtOnceAndIgnoresWhatIsMasked) {
  const Graph graph = mixed(true);
  const int64_t many = is_small() ? 1 : 2;
  for (const bool edges : {false, true}) {
    for (const DType dtype : {DType::kFloat32, edges ? DType::kFloat64 : DType::kFloat16}) {
      expect_matches(graph, {.batches = many,
                             .heads = many,
                             .key_width = 8,
                             .value_width = 5,
                             .dtype = dtype,
                             .bias_slices = {many, many},
                             .masks = true,
                             .edges = edges,
                             .dropout = 0.25,
                             .weights = true});
    }
  }
}

TEST_P(SparseAttentionTest, TakesEachOptionAlone) {
  const Graph graph = mixed();
  for (const Call& call :
       {Call{.bias_slices = {1, 1}}, Call{.masks = true}, Call{.edges = true}, Call{.dropout = 0.5},
        Call{.weights = true}, Call{.dtype = DType::kBFloat16, .edges = true}}) {
    expect_matches(graph, call);
  }
}

// On a GPU, halves alone take the tensor cores. Beside lists they leave unfinished sums.
TEST_P(SparseAttentionTest, TilesTakeHalvesOfAnyWidthWithOrWithoutLists) {
  const Graph window = listed(Pattern::sliding_window(100, 50, 20));
  const Graph both = mixed(true);
  expect_matches(window, {.key_width = 64, .value_width = 64, .dtype = DType::kFloat16});
  expect_matches(window, {.key_width = 72, .value_width = 125, .dtype = DType::kBFloat16});
  expect_matches(both, {.key_width = 128, .value_width = 20, .dtype = DType::kFloat16});
  expect_matches(both, {.key_width = 8, .value_width = 264, .dtype = DType::kBFloat16});
}

TEST_P(SparseAttentionTest, TilesTakeEachOptionInHalves) {
  const Graph window = listed(Pattern::sliding_window(70, 30, 30));
  for (Call call : {Call{.bias_slices = {1, 1}}, Call{.masks = true}, Call{.dropout = 0.5},
                    Call{.key_width = 96, .bias_slices = {1, 1}, .masks = true, .dropout = 0.5},
                    Call{.weights = true}, Call{.batches = 2, .heads = 2}}) {
    call.dtype = DType::kFloat16;
    expect_matches(window, call);
  }
  expect_matches(mixed(true, {1, 2}), {.heads = 2, .dtype = DType::kBFloat16, .members = {0, 1}});
}

TEST_P(SparseAttentionTest, SumsALongRowOfTiles) {
  const Graph strip = listed(Pattern::blocks(context, upload(context, {1}, {1, 1}), {5, 700}));
  for (const DType dtype : {DType::kFloat32, DType::kFloat16}) {
    expect_matches(strip, {.heads = 2, .key_width = 8, .value_width = 8, .dtype = dtype});
  }
}

// A GPU cuts a strip of over 24 tiles into parts, in the matrix and in its transpose.
TEST_P(SparseAttentionTest, SumsTheStripsOfGlobalTokensInParts) {
  const Tensor one = upload(context, {1}, {1, 1});
  for (const Pattern::Extent size : {Pattern::Extent{4, 1600}, {1600, 16}}) {
    const Graph strip = listed(Pattern::blocks(context, one, size));
    expect_matches(strip, {.key_width = 4, .value_width = 4});
    expect_matches(strip, {.heads = 2, .key_width = 8, .value_width = 8, .dtype = DType::kFloat16});
    expect_matches(strip,
                   {.key_width = 8, .value_width = 8, .dtype = DType::kFloat16, .masks = true});
  }
}

TEST_P(SparseAttentionTest, TakesOddLayouts) {
  const Graph graph = is_small() ? scattered(9, 7, 30) : mixed();
  for (const Layout layout : kOddLayouts) {
    expect_matches(graph, {.batches = 2,
                           .key_width = 3,
                           .bias_slices = {2, 1},
                           .masks = true,
                           .edges = layout == Layout::kPadded,
                           .layout = layout});
  }
}

SKERRY_TEST_ON(places(), SparseAttentionTest);

}  // namespace
}  // namespace skerry::testing
