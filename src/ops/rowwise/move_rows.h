// Rows of any dtype by a list. The matrices have dense rows, and the work is queued.
#pragma once

#include <cstdint>

#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry::rowwise {

/// Row i of `to` becomes row `rows[i]` of `from`, or zeros if that is negative.
void gather_rows(const Context& context, const Tensor& from, const int32_t* rows, const Tensor& to);

/// Row `rows[i]` of `to` becomes row i of `from`.
void scatter_rows(const Context& context, const Tensor& from, const int32_t* rows,
                  const Tensor& to);

/// A new matrix of the listed rows.
Tensor taken_rows(const Context& context, const Tensor& from, BufferView<const int32_t> rows);

}  // namespace skerry::rowwise
