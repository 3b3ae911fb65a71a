// The kernels that each platform supplies. Arguments have been checked and announced. The pattern
// has entries, every size is at least 1, and outputs overlap nothing. A kernel writes every element
// of its outputs, and queues its work on the context's stream.
//
// Vectors have the call's dtype. Statistics and per-entry numbers always have the type of its sums.
#pragma once

#include <cstdint>

#include "ops/attention/dropout.h"
#include "ops/attention/plan.h"
#include "ops/platform.h"
#include "skerry/base/dtype.h"
#include "skerry/runtime/context.h"

namespace skerry::attention {

/// [batches, heads, rows, width] with no gaps within a row. Strides are in elements and of either
/// sign, and addresses are aligned to one element only.
struct Vectors {
  SKERRY_HOST_DEVICE explicit operator bool() const { return data != nullptr; }

  SKERRY_HOST_DEVICE int64_t offset(int64_t batch, int64_t head, int64_t row) const {
    return batch * batch_stride + head * head_stride + row * row_stride;
  }

  template <class T>
  SKERRY_HOST_DEVICE T* at(int64_t batch, int64_t head, int64_t row = 0) const {
    return static_cast<T*>(data) + offset(batch, head, row);
  }

  void* data = nullptr;  ///< Null for an absent argument.
  int64_t batch_stride = 0;
  int64_t head_stride = 0;
  int64_t row_stride = 0;
};

/// [batches, heads, nnz], with `row_stride` 1. Those of outputs are packed.
using PerEntry = Vectors;

/// [batches, heads, rows, columns] of bytes, with stride 0 where it is broadcast.
struct Mask {
  SKERRY_HOST_DEVICE explicit operator bool() const { return data != nullptr; }

  SKERRY_HOST_DEVICE bool keeps(int64_t batch, int64_t head, int64_t row, int64_t column) const {
    return data == nullptr || data[batch * batch_stride + head * head_stride + row * row_stride +
                                   column * column_stride] != 0;
  }

  const uint8_t* data = nullptr;
  int64_t batch_stride = 0;
  int64_t head_stride = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
};

/// The batches and heads of a call, and which member of the pattern each uses.
struct Slices {
  SKERRY_HOST_DEVICE int64_t count() const { return batches * heads; }

  SKERRY_HOST_DEVICE int64_t member(int64_t batch, int64_t head) const {
    return batch * members_per_batch + head * members_per_head;
  }

  int64_t batches = 1;
  int64_t heads = 1;
  int64_t members_per_batch = 0;
  int64_t members_per_head = 0;
};

/// For entry e at (i, j), with key = k[j] + edge_keys[e] and value = v[j] + edge_values[e]:
///   score = scale × q[i]·key + bias[e]        weight = exp(score - statistics[i][0]) × [i][1]
///   kept = the dropout's gain or 0            out[i] = Σ weight × kept × value
/// An entry that a mask or a bias of -infinity removes has no effect on anything, even where its
/// operands are NaN. The same holds for the empty places of a tile.
struct Attention {
  DType dtype;
  Slices slices;
  int64_t group;  ///< Query head h reads head h / group of `k` and `v`.
  int64_t key_width;
  int64_t value_width;
  Vectors q;
  Vectors k;
  Vectors v;
  double scale;
  PerEntry bias = {};
  Mask key_mask = {};  ///< Its head and row strides are 0.
  Mask attn_mask = {};
  Vectors edge_keys = {};  ///< A row for each entry of each query head, as in the next.
  Vectors edge_values = {};
  Dropout dropout = {};
  Vectors out = {};
  void* statistics = nullptr;  ///< Packed [batches, heads, rows, 2]; see `SparseAttentionResult`.
};

/// Writes `out` and `statistics`, and if present `scores`, with -infinity for removed entries.
void attend(OnCpu, const Context&, const Plan&, const Attention&, const PerEntry& scores);
void attend(OnCuda, const Context&, const Plan&, const Attention&, const PerEntry& scores);

/// With ds = weight × (kept × grad_out[i]·value - grad_out[i]·out[i]) + grad_scores[e]:
///   q[i] = scale Σ ds × key        k[j] = scale Σ ds × q[i]        bias[e] = ds
///   v[j] = Σ weight × kept × grad_out[i]
/// `k` and `v` also sum over their group of heads. The edges' gradients are the terms of those two
/// sums. A removed entry's gradients are zero.
struct AttentionGradients {
  Vectors grad_out;           ///< Read.
  PerEntry grad_scores = {};  ///< Read, and optional.
  Vectors q;
  Vectors k;
  Vectors v;
  PerEntry bias = {};  ///< Optional from here on.
  Vectors edge_keys = {};
  Vectors edge_values = {};
};

/// Reads `out` and `statistics`.
void attend_backward(OnCpu, const Context&, const Plan&, const Attention&,
                     const AttentionGradients&);
void attend_backward(OnCuda, const Context&, const Plan&, const Attention&,
                     const AttentionGradients&);

/// The operands of a product between a pattern and dense matrices.
struct Product {
  DType dtype;
  Slices slices;
  int64_t width;
  Vectors by_line;       ///< A vector for each line.
  Vectors by_neighbour;  ///< A vector for each neighbour.
  PerEntry values;
};

/// Writes values[e] = by_line[i]·by_neighbour[j], where lines are rows.
void sample_products(OnCpu, const Context&, const Plan&, const Product&);
void sample_products(OnCuda, const Context&, const Plan&, const Product&);

/// Writes by_line[i] = Σ values[e] × by_neighbour[j].
void sum_neighbours(OnCpu, const Context&, const Plan&, Lines, const Product&);
void sum_neighbours(OnCuda, const Context&, const Plan&, Lines, const Product&);

/// Forward, out is the softmax of each row of `values`, or zeros if they are all -infinity; `out`
/// may be `values`. With `grad`, out = values × (grad - Σ values × grad), where an entry whose
/// value is zero adds nothing and gets zero.
struct Softmax {
  DType dtype;  ///< float32 or float64.
  Slices slices;
  PerEntry values;
  PerEntry grad = {};
  PerEntry out;
};

void softmax_rows(OnCpu, const Context&, const Plan&, const Softmax&);
void softmax_rows(OnCuda, const Context&, const Plan&, const Softmax&);

}  // namespace skerry::attention
