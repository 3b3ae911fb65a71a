// A matrix product over chosen rows, without a gathered copy of them.
#pragma once

#include <cstdint>
#include <optional>

#include "skerry/base/api.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry {

/// With r running over the entries of the row lists:
enum class GemmForm : uint8_t {
  kNN,  ///< out[c_rows[r]] = alpha a[a_rows[r]] b + beta c[c_rows[r]]
  kNT,  ///< The same with b transposed.
  kTN,  ///< out = alpha Σ a[a_rows[r]]ᵀ b[b_rows[r]] + beta c
};

struct GatherGemmScatterOptions {
  std::optional<Tensor> c = {};  ///< Like the result. It may be `out`. beta = 0 ignores its NaNs.
  GemmForm form = GemmForm::kNN;

  /// int32 or int64 lists of one length. An absent one stands for all rows in order. Entries of
  /// `c_rows` must be distinct.
  std::optional<Tensor> a_rows = {};
  std::optional<Tensor> b_rows = {};
  std::optional<Tensor> c_rows = {};

  double alpha = 1;
  double beta = 0;
  bool allow_tf32 = false;  ///< Lets a GPU round float32 factors to 11 bits, for its tensor cores.

  /// Its rows outside `c_rows` are left alone. Without it, they are those of `c` in the result, or
  /// else zeros up to the last row in `c_rows`.
  std::optional<Tensor> out = {};
};

/// For float32, float64, float16 and bfloat16 matrices. With row lists, it waits for the context's
/// stream to check them before anything is written.
SKERRY_API Tensor gather_gemm_scatter(const Context& context, const Tensor& a, const Tensor& b,
                                      const GatherGemmScatterOptions& options = {});

}  // namespace skerry
