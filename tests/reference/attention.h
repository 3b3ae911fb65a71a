// Sparse attention and its parts as their formulas, edge by edge, in float64. Arrays are row-major.
#pragma once

#include <cstdint>
#include <vector>

#include "skerry/base/dims.h"

namespace skerry::reference {

using Values = std::vector<double>;

/// The entries of every batch and head: `rows` and `columns` are [slices, nnz].
struct EdgeLists {
  int64_t size() const { return std::ssize(rows); }
  int64_t slice_of(int64_t edge) const { return edge / nnz; }
  int64_t stacked_row(int64_t edge) const { return slice_of(edge) * num_rows + rows[edge]; }

  EdgeLists transposed() const { return {slices, num_columns, num_rows, nnz, columns, rows}; }

  int64_t slices;
  int64_t num_rows;
  int64_t num_columns;
  int64_t nnz;
  Dims rows;
  Dims columns;
};

Values sddmm(const EdgeLists& edges, const Values& a, const Values& b, int64_t width);
Values spmm(const EdgeLists& edges, const Values& values, const Values& b, int64_t width);
Values softmax(const EdgeLists& edges, const Values& values);
Values softmax_backward(const EdgeLists& edges, const Values& grad, const Values& output);

/// A result, and the gradients of its operands for a given one of its own.
struct Product {
  Values result, left, right;
  Values weight = {};
};

Product spmm_mean(const EdgeLists& edges, const Values& values, const Values& b, const Values& grad,
                  int64_t width);
Product spmm_max(const EdgeLists& edges, const Values& values, const Values& b, const Values& grad,
                 int64_t width);
Product additive_scores(const EdgeLists& edges, const Values& a, const Values& b,
                        const Values& weight, const Values& grad, int64_t width, double slope);

/// Per-entry arrays are [slices, nnz, ...], and may be empty.
struct Attention {
  EdgeLists edges;
  int64_t group;
  int64_t key_width;
  int64_t value_width;
  double scale;
  Values q, k, v;
  Values bias = {};  ///< -infinity removes an entry.
  Values edge_keys = {};
  Values edge_values = {};
  Values kept = {};  ///< Dropout's factors.
};

struct AttentionResults {
  Values output, weights;
  Values q, k, v, bias, edge_keys, edge_values;  ///< Gradients.
};

/// `grad_weights` may be empty.
AttentionResults attend(const Attention& in, const Values& grad_output, const Values& grad_weights);

}  // namespace skerry::reference
