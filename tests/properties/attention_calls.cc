#include <algorithm>
#include <cmath>
#include <limits>

#include "properties/call.h"
#include "reference/attention.h"
#include "skerry/attention/pattern_ops.h"
#include "skerry/attention/sparse_attention.h"

namespace skerry::testing {
namespace {

/// A pattern from any constructor, shared by `slices`.
struct DrawnPattern {
  DrawnPattern(Draw& draw, int64_t slices)
      : edges{slices, draw.extent(70), draw.extent(70), 0, {}, {}} {
    const int64_t way = draw.between(0, 4);
    if (way == 0) draw_window(draw);
    if (way == 1 || way == 2) draw_blocks(draw, way == 1 ? 1 : draw.between(2, 20));
    if (way > 2) draw_list(draw, way == 3);
    edges.nnz = edges.size();
    const reference::EdgeLists one = edges;
    edges.rows.resize(slices * one.nnz);
    edges.columns.resize(slices * one.nnz);
    for (int64_t e = 0; e < edges.size(); ++e) {
      edges.rows[e] = one.rows[e % one.nnz];
      edges.columns[e] = one.columns[e % one.nnz];
    }
  }

  void list_where(const std::function<bool(int64_t, int64_t)>& is_entry) {
    for (int64_t i = 0; i < edges.num_rows; ++i) {
      for (int64_t j = 0; j < edges.num_columns; ++j) {
        if (!is_entry(i, j)) continue;
        edges.rows.push_back(i);
        edges.columns.push_back(j);
      }
    }
  }

  void draw_window(Draw& draw) {
    const Integer n = draw.integer(edges.num_columns = edges.num_rows);
    const Integer left = draw.integer(draw.between(0, 30));
    const Integer right = draw.integer(draw.between(1, 30));
    const Integers global = draw.list(draw.several(n.value > 0 && draw.chance(), 0, n.value - 1));
    list_where([&](int64_t i, int64_t j) {
      return (j >= i - left.value && j <= i + right.value) || global.values == Dims{i} ||
             global.values == Dims{j};
    });
    pattern = draw.plan([=](const Context&, const Arguments& a) {
      return Pattern::sliding_window(a[n], a[left], a[right], a[global]);
    });
  }

  void draw_blocks(Draw& draw, int64_t size) {
    const Dims grid{(edges.num_rows + size - 1) / size, (edges.num_columns + size - 1) / size};
    const Array layout =
        draw.array(as_values(draw.several(product(grid), 0, 1)), grid, DType::kBool);
    const Integer side = draw.integer(size);
    const Integers shape = draw.list({edges.num_rows, edges.num_columns});
    list_where(
        [&](int64_t i, int64_t j) { return layout.values[i / size * grid[1] + j / size] != 0; });
    pattern = draw.plan([=](const Context& c, const Arguments& a) {
      return size == 1 ? Pattern::from_dense(c, a[layout])
                       : Pattern::blocks(c, a[layout], {a[side], size}, a[shape]);
    });
  }

  void draw_list(Draw& draw, bool as_csr) {
    const int64_t count = std::min(edges.num_rows, edges.num_columns) == 0 ? 0 : draw.extent(200);
    edges.rows = draw.several(count, 0, edges.num_rows - 1);
    edges.columns = draw.several(count, 0, edges.num_columns - 1);
    Dims offsets;
    if (as_csr) std::ranges::sort(edges.rows);
    for (int64_t row = 0; as_csr && row <= edges.num_rows; ++row) {
      offsets.push_back(std::ranges::lower_bound(edges.rows, row) - edges.rows.begin());
    }
    const Array rows = draw.indices(as_csr ? offsets : edges.rows);
    const Array columns = draw.indices(edges.columns);
    const Integers shape = draw.list({edges.num_rows, edges.num_columns});
    pattern = draw.plan([=](const Context& c, const Arguments& a) {
      return as_csr ? Pattern::from_csr(c, a[rows], a[columns], a[shape])
                    : Pattern::from_edges(c, a[rows], a[columns], a[shape]);
    });
  }

  reference::EdgeLists edges;
  std::function<Pattern(const Context&, const Arguments&)> pattern;
};

Call pattern_call(Draw& draw) {
  const DrawnPattern drawn(draw, 1);
  draw.normal({1});  // A window alone has no tensor to tamper with.
  return {[pattern = drawn.pattern](const Context& c, const Arguments& a) -> Results {
            const Pattern::Edges edges = pattern(c, a).edges(c);
            return {edges.rows, edges.columns};
          },
          {as_values(drawn.edges.rows), as_values(drawn.edges.columns)}};
}

/// sddmm and spmm are each other's gradients, so one set of operands serves all four ops.
Call products_call(Draw& draw) {
  const int64_t slices = draw.extent(3);
  const int64_t width = draw.extent(40);
  const DrawnPattern drawn(draw, slices);
  const reference::EdgeLists& edges = drawn.edges;
  const Array by_row = draw.normal({slices, edges.num_rows, width});
  const Array by_column = draw.normal({slices, edges.num_columns, width});
  const Array by_entry = draw.normal({slices, edges.nnz});
  const Values entries = reference::sddmm(edges, by_row.values, by_column.values, width);
  const Values rows = reference::spmm(edges, by_entry.values, by_column.values, width);
  const Values columns = reference::spmm(edges.transposed(), by_entry.values, by_row.values, width);
  const int64_t which = draw.between(0, 3);
  return {[=, pattern = drawn.pattern](const Context& c, const Arguments& a) -> Results {
            const Pattern p = pattern(c, a);
            if (which == 0) return {sddmm(c, a[by_row], a[by_column], p)};
            if (which == 1) return {spmm(c, a[by_entry], p, a[by_column])};
            if (which == 2) {
              const auto grads = sddmm_backward(c, a[by_entry], a[by_row], a[by_column], p);
              return {*grads.a, *grads.b};
            }
            const auto grads = spmm_backward(c, a[by_row], a[by_entry], p, a[by_column]);
            return {*grads.values, *grads.b};
          },
          std::vector<std::vector<Values>>{
              {entries}, {rows}, {rows, columns}, {entries, columns}}[which]};
}

Call softmax_call(Draw& draw) {
  const int64_t slices = draw.extent(3);
  const DrawnPattern drawn(draw, slices);
  const Array values = draw.normal({slices, drawn.edges.nnz});
  const Array grad = draw.normal({slices, drawn.edges.nnz});
  const Values output = reference::softmax(drawn.edges, values.values);
  return {[=, pattern = drawn.pattern](const Context& c, const Arguments& a) -> Results {
            const Pattern p = pattern(c, a);
            const Tensor forward = sparse_softmax(c, a[values], p);
            return {forward, sparse_softmax_backward(c, a[grad], forward, p)};
          },
          {output, reference::softmax_backward(drawn.edges, grad.values, output)}};
}

/// A training step: forward, then backward.
Call attention_call(Draw& draw) {
  const int64_t batches = draw.extent(2);
  const int64_t group = draw.between(1, 2);
  const int64_t key_heads = draw.between(1, 2);
  const int64_t heads = group * key_heads;
  const int64_t d = draw.extent(20, 1);
  const int64_t dv = draw.extent(20, 1);
  const DrawnPattern drawn(draw, batches * heads);
  const reference::EdgeLists& edges = drawn.edges;
  const int64_t n = edges.num_columns;

  const Array q = draw.normal({batches, heads, edges.num_rows, d});
  const Array k = draw.normal({batches, key_heads, n, d});
  const Array v = draw.normal({batches, key_heads, n, dv});
  const Array grad = draw.normal({batches, heads, edges.num_rows, dv});
  const auto bias = draw.maybe_normal({batches, heads, edges.nnz});
  std::optional<Array> edge_keys, edge_values, key_mask;
  if (edges.nnz < 300) {
    edge_keys = draw.maybe_normal({batches, heads, edges.nnz, d});
    edge_values = draw.maybe_normal({batches, heads, edges.nnz, dv});
  }
  if (draw.chance()) {
    key_mask = draw.array(as_values(draw.several(batches * n, 0, 1)), {batches, n},
                          draw.chance() ? DType::kBool : DType::kFloat32);
  }
  const Real scale = draw.real(0.25);
  const Real dropout = draw.real(0);

  reference::Attention in{edges, group, d, dv, scale.value, q.values, k.values, v.values};
  in.bias = bias ? bias->values : Values(edges.size());
  if (edge_keys) in.edge_keys = edge_keys->values;
  if (edge_values) in.edge_values = edge_values->values;
  for (int64_t e = 0; key_mask && e < edges.size(); ++e) {
    if (key_mask->values[edges.slice_of(e) / heads * n + edges.columns[e]] == 0) {
      in.bias[e] = -std::numeric_limits<double>::infinity();
    }
  }
  const reference::AttentionResults right = reference::attend(in, grad.values, {});
  std::vector<Values> expected{right.output, right.q, right.k, right.v};
  if (bias) expected.push_back(right.bias);
  if (edge_keys) expected.push_back(right.edge_keys);
  if (edge_values) expected.push_back(right.edge_values);
  const bool return_weights = draw.chance();
  if (return_weights) expected.push_back(right.weights);

  return {
      [=, pattern = drawn.pattern](const Context& c, const Arguments& a) {
        const Pattern p = pattern(c, a);
        const SparseAttentionOptions options{a[scale],      a[bias],        a[key_mask], {},
                                             a[edge_keys],  a[edge_values], a[dropout],  0,
                                             return_weights};
        const auto forward = sparse_attention(c, a[q], a[k], a[v], p, options);
        const auto grads =
            sparse_attention_backward(c, a[grad], a[q], a[k], a[v], p, forward, options);
        Results results{forward.output, grads.q, grads.k, grads.v};
        for (const auto& more : {grads.bias, grads.edge_keys, grads.edge_values, forward.weights}) {
          if (more) results.push_back(*more);
        }
        return results;
      },
      expected};
}

}  // namespace

std::vector<Op> attention_ops() {
  return {{"pattern", pattern_call},
          {"sddmm_and_spmm", products_call},
          {"sparse_softmax", softmax_call},
          {"sparse_attention", attention_call}};
}

}  // namespace skerry::testing
