// The kernels of a network's steps that are not products. All are queued on the context's stream.
#pragma once

#include <cstdint>

#include "nn/function.h"
#include "ops/conv/sites.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry::nn {

/// Dense rows of a real dtype, or of int8 or uint8 codes.
struct RowsView {
  static RowsView of(const Tensor& matrix) {
    return {const_cast<void*>(matrix.raw_data()), matrix.strides()[0], matrix.dtype()};
  }

  template <class T>
  SKERRY_HOST_DEVICE T* row(int64_t index) const {
    return static_cast<T*>(data) + (rows != nullptr ? rows[index] : index) * stride;
  }

  void* data = nullptr;
  int64_t stride = 0;
  DType dtype = DType::kFloat32;
  const int32_t* rows = nullptr;     ///< Which to take, or null for 0, 1, 2 and so on.
  const int32_t* columns = nullptr;  ///< The same, for an input.
};

/// out = relu(function(x × scale + shift, y × y_scale)) × out_factor, which is rounded and clamped
/// if `out` holds codes. The vectors have an entry for each column, and may be null.
template <class Sum>
struct MapJob {
  int64_t rows;
  int64_t columns;
  RowsView x;
  RowsView y;  ///< Only for a binary function.
  RowsView out;
  const Sum* scale;
  const Sum* shift;  ///< Null just when `scale` is.
  const Sum* y_scale;
  const Sum* out_factor;
  Function function;
  Sum a;
  Sum b;
  bool relu;
};

/// The nearest code, with ties to even. A NaN gives the lowest.
template <class Code>
SKERRY_HOST_DEVICE Code to_code(float value) {
  constexpr float kLowest = std::is_signed_v<Code> ? -128 : 0;
  const float raised = value > kLowest ? value : kLowest;
  return static_cast<Code>(
      static_cast<int32_t>(math::nearest(raised < kLowest + 255 ? raised : kLowest + 255)));
}

template <class Sum>
void map_rows(const Context& context, const MapJob<Sum>& job);

/// A part of the job, in the calling thread.
template <class Sum>
void map_part(const MapJob<Sum>& job, int64_t row, int64_t rows, int64_t column, int64_t columns);

/// `x` and `out` have one real dtype. `a` is the parameter that `Grouped` describes.
void map_groups(const Context& context, Grouped grouped, int64_t group, double a, const Tensor& x,
                const Tensor& out);

/// Sets or adds to each row of `out` the sum of the rows of `x` at its site. The rows of both are
/// in the order of their keys.
void add_by_site(const Context& context, const conv::Sites& from, const Tensor& x,
                 const conv::Sites& to, const Tensor& out, bool accumulates);

}  // namespace skerry::nn
