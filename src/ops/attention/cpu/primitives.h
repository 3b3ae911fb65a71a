// The inner loops of the CPU kernels. Only they are compiled for each SIMD target and dtype; the
// code around them knows just the type of the sums.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/attention/dropout.h"
#include "skerry/base/dtype.h"

namespace skerry::attention {

/// Vectors in the call's dtype.
struct Strided {
  Strided from(int64_t row) const { return {data + row * stride, stride, width}; }

  std::byte* data;
  int64_t stride;  ///< In bytes.
  int64_t width;
};

/// Aligned rows of sums, padded with zeros to whole cache lines.
template <class Sum>
struct Padded {
  Sum* row(int64_t i) const { return data + i * stride; }
  Padded from(int64_t i) const { return {row(i), stride}; }

  Sum* data;
  int64_t stride;
};

/// Vectors that a later step will read. Products prefetch them a few at a time, and count them off.
struct Upcoming {
  const std::byte* data = nullptr;
  int64_t stride = 0;
  int64_t bytes = 0;  ///< Of one.
  int64_t count = 0;
};

/// A product within a tile. The rows of `b` and `c` are aligned.
template <class Sum>
struct Gemm {
  const Sum* a;
  const Sum* b;
  Sum* c;
  int64_t stride;  ///< Of the matrices that hold vectors. That of the others is `kTile`.
  int64_t rows;
  int64_t depth;    ///< At least 1.
  int64_t columns;  ///< Whole lines.
  const Sum* factors;
  Upcoming* upcoming;
};

/// A part of a tile. Tiles are held as [neighbour][line], so that a softmax over the neighbours
/// needs no sum across the lanes of a vector.
struct Box {
  int first_line;  ///< These two are multiples of 16.
  int end_line;
  int first_neighbour;
  int end_neighbour;
  const uint64_t* live;  ///< For each neighbour, the lines that keep it. Null if all do.
};

/// The entries of one line within a batch.
struct Segment {
  int32_t line;
  int32_t end;
};

/// How many entries ahead gathers prefetch. It reaches into later lines, since most are short.
inline constexpr int64_t kAhead = 32;

/// Listed entries of a block of lines. Arrays of sums by entry have room for a further line.
struct Batch {
  const int32_t* neighbours;  ///< It goes on for `kAhead` more valid values.
  const uint8_t* lines;       ///< By entry.
  int64_t count;
  const Segment* segments;
  int64_t num_segments;
};

/// The online softmax of a block of lines.
template <class Sum>
struct Running {
  Sum* greatest;
  Sum* sum;
  Sum* keep;  ///< The factor by which the last step shrank the earlier terms.
};

/// Turns scores into weight × kept, and products grad_out·value into the scores' gradient.
template <class Sum>
struct Derivative {
  Sum* scores;
  Sum* products;
  const Sum* kept;  ///< Null without dropout.
  const Sum* greatest;
  const Sum* inverse_sum;
  const Sum* mean;  ///< grad_out·out
};

template <class Sum>
struct Primitives {
  /// Returns whether all elements are finite.
  bool (*load)(Strided from, int64_t rows, Padded<Sum> to);

  /// Row i is multiplied by factors[i × factor_step].
  void (*store)(Padded<Sum> from, const Sum* factors, int64_t factor_step, int64_t rows,
                Strided to);

  /// From [kTile][stride] to [stride][kTile].
  void (*transpose)(Padded<Sum> from, Sum* to);

  /// c = a b × factors[0], where `a` holds vectors.
  void (*multiply)(const Gemm<Sum>&);

  /// c = c × factors[row] + aᵀ b, where `b` and `c` hold vectors.
  void (*accumulate)(const Gemm<Sum>&);

  /// out[e] = scale × own[line]·others[neighbour]. The bits do not depend on which of the two
  /// vectors is which.
  void (*dots)(const Batch&, Padded<Sum> own, Strided others, Sum scale, Sum* out);

  /// sums[line] = sums[line] × keep[line] + Σ weights[e] × others[neighbour].
  void (*combine)(const Batch&, const Sum* weights, Strided others, const Sum* keep,
                  Padded<Sum> sums);

  // One step of the online softmax: weights = exp(scores - the new greatest).
  void (*soften_box)(const Box&, Sum* scores_then_weights, const Running<Sum>&);
  void (*soften_batch)(const Batch&, const Sum* scores, Sum* weights, const Running<Sum>&);

  /// The rows' statistics are by line if `lines_are_rows`, and else by neighbour.
  void (*differentiate_box)(const Box&, bool lines_are_rows, const Derivative<Sum>&);

  /// The statistics are by entry.
  void (*differentiate_batch)(int64_t count, const Derivative<Sum>&);

  /// The dropout's gain or 0, for `count` entries from `first` on.
  void (*draw)(const Dropout&, uint64_t key, int64_t first, int64_t count, Sum* kept);

  /// A whole row. `out` may be `values`.
  void (*softmax)(const Sum* values, int64_t count, Sum* out);
};

/// Those of the current SIMD target, for a dtype whose sums are `Sum`.
template <class Sum>
Primitives<Sum> primitives_for(DType dtype);

}  // namespace skerry::attention
