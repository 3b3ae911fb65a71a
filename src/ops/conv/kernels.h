// The kernels that each platform supplies. Arguments have been checked and announced, and outputs
// have elements and overlap no input, unless said otherwise. Matrices have dense rows (see
// `has_dense_rows`) at any distance. The work is queued on the context's stream, without a wait.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>

#include "ops/conv/overflow.h"
#include "ops/conv/packed.h"
#include "ops/conv/plan.h"
#include "ops/platform.h"
#include "skerry/base/function.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry::conv {

/// From the sums to the output: out = relu(sum × scale + shift + beta × residual), rounded once.
struct Epilogue {
  /// [2, columns] in the sums' dtype: the scales, then the shifts. Without it, scale is `alpha`.
  std::optional<Tensor> affine = {};
  double alpha = 1;
  std::optional<Tensor> residual = {};  ///< Indexed like `out`, and maybe the same elements.
  double beta = 1;
  bool relu = false;  ///< It keeps a NaN.

  // For a product of codes, which has `affine`, and whose residual and output are each float32 or
  // codes. These are float32 [columns]: the first stands for `beta`, and the second multiplies the
  // result before it is rounded to a code. Each operation is rounded, so all devices agree.
  std::optional<Tensor> residual_scale = {};
  std::optional<Tensor> out_factor = {};
};

/// Takes the first row, the rows, the first column and the columns of a part of the output.
using AfterTile = FunctionRef<void(int64_t, int64_t, int64_t, int64_t)>;

/// A part of an int8 product's result, in float32 scratch.
struct RealPart {
  float* values;
  int64_t stride;
  int64_t row;
  int64_t rows;
  int64_t column;
  int64_t columns;
  std::vector<Excess>* excess;  ///< An empty list, for that of the output.
};

/// Rows of `a` times matrices of `b`, whose depth may be 0.
struct RowProduct {
  Tensor a;                  ///< [rows, depth]
  Tensor b;                  ///< [offsets, depth, columns]. On the CPU it need not be packed.
  bool transpose_b = false;  ///< Whether its last two axes are swapped.
  Epilogue epilogue = {};
  bool allow_tf32 = false;
  Tensor out;  ///< [rows, columns]

  /// Stands for `b`, which is then its data. If it is int8, `a` has codes, and a few bytes past the
  /// end of each row may be read.
  const Packed* packed = nullptr;

  // Of each matrix that has codes. The rows of all must then be in the order of their sites' keys.
  // Each excess of `a` times its weight goes into a float32 sum, by offset and then by column, and
  // that is added to the exact sum of the codes.
  std::optional<Overflow> a_overflow = {};
  std::optional<Overflow> residual_overflow = {};
  std::optional<Overflow> out_overflow = {};

  /// Called by the thread that has just written a part, with positions for rows. It is for the
  /// CPU's inline stream.
  std::optional<AfterTile> after_tile = {};

  /// Writes each part of `out`, for int8 on the CPU where there is no plan.
  std::optional<FunctionRef<void(const RealPart&)>> write_part = {};
};

/// Sums of outer products of rows of `a` and of `b`. There may be no rows.
struct OuterProduct {
  Tensor a;                ///< [rows, m]
  Tensor b;                ///< [rows, n]
  Epilogue epilogue = {};  ///< Only alpha, residual and beta.
  bool allow_tf32 = false;
  Tensor out;  ///< [offsets × m, n]
};

/// Forward sums over the pairs of each output row, backward over those of each input row.
enum class Direction : uint8_t { kForward, kBackward };

/// Checked row lists: packed int32 [count], or absent for 0, 1, 2 and so on.
struct RowLists {
  int64_t count = 0;
  std::optional<Tensor> a = {};
  std::optional<Tensor> other = {};  ///< Rows of `out` in a row product, of `b` in an outer one.
};

void convolve(OnCpu, const Context&, const Plan&, Direction, const RowProduct&);
void convolve(OnCuda, const Context&, const Plan&, Direction, const RowProduct&);

// For each offset, with input rows of `a` and output rows of `b`.
void weight_gradient(OnCpu, const Context&, const Plan&, const OuterProduct&);
void weight_gradient(OnCuda, const Context&, const Plan&, const OuterProduct&);

// With one offset. A row product has at least one row.
void multiply_listed(OnCpu, const Context&, const RowLists&, const RowProduct&);
void multiply_listed(OnCuda, const Context&, const RowLists&, const RowProduct&);
void multiply_listed(OnCpu, const Context&, const RowLists&, const OuterProduct&);
void multiply_listed(OnCuda, const Context&, const RowLists&, const OuterProduct&);

/// Each channel of `out` sums that channel of the rows of `a`.
struct ChannelSum {
  Tensor a;
  std::optional<Tensor> weight = {};  ///< [offsets, channels]: a factor for each term.
  Epilogue epilogue = {};             ///< Only affine, residual and relu.
  Tensor out;
  std::optional<Tensor> counts = {};  ///< int32: what the pairs of each output row are divided by.
};

void sum_channels(OnCpu, const Context&, const Plan&, Direction, const ChannelSum&);
void sum_channels(OnCuda, const Context&, const Plan&, Direction, const ChannelSum&);

// The pairs of each output row.
void count_pairs(OnCpu, const Context&, const Plan&, const Tensor& counts);
void count_pairs(OnCuda, const Context&, const Plan&, const Tensor& counts);

/// On the context's platform, with the counts if it `averages`.
void sum_channels(const Context&, const Plan&, Direction, ChannelSum sum, bool averages = false);

// [parts, offsets × channels] in the sums' dtype, whose rows add up to the products of input rows
// of `a` with output rows of `b`, channel by channel.
Tensor channel_products(OnCpu, const Context&, const Plan&, const Tensor& a, const Tensor& b);
Tensor channel_products(OnCuda, const Context&, const Plan&, const Tensor& a, const Tensor& b);

/// Whether `value` of row `row` displaces `best` of row `best_row` (-1 if there is none yet).
template <class Value>
SKERRY_HOST_DEVICE bool wins_pool(Value value, int32_t row, Value best, int32_t best_row) {
  const bool is_nan = std::isnan(value);
  const bool best_is_nan = std::isnan(best);
  const bool ties = (value == best) | (is_nan & best_is_nan);
  return (best_row < 0) | (value > best) | (is_nan & !best_is_nan) | (ties & (row < best_row));
}

// All packed. `winners` is int32 like `out`: the input row of each maximum, or -1.
void max_pool(OnCpu, const Context&, const Plan&, const Tensor& features, const Tensor& out,
              const Tensor& winners);
void max_pool(OnCuda, const Context&, const Plan&, const Tensor& features, const Tensor& out,
              const Tensor& winners);

// The same on the context's platform. Without a plan, `multiply_rows` pairs each row with itself.
void multiply_rows(const Context& context, const Plan* plan, const RowProduct& product);
void max_pool(const Context& context, const Plan& plan, const Tensor& features, const Tensor& out,
              const Tensor& winners);

// Each element of `out` sums `grad_output` where it was the winner, in the order of the offsets.
void route_to_winners(OnCpu, const Context&, const Plan&, const Tensor& grad_output,
                      const Tensor& winners, const Tensor& out);
void route_to_winners(OnCuda, const Context&, const Plan&, const Tensor& grad_output,
                      const Tensor& winners, const Tensor& out);

}  // namespace skerry::conv
