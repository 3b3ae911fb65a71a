#include "ops/conv/channels.h"

#include <algorithm>

#include "base/math.h"
#include "base/real.h"
#include "ops/conv/strip.h"
#include "skerry/for_range.h"
#include "tensor/operands.h"

namespace skerry::conv {
namespace {

/// An optional vector, in either the features' type or the sums'.
template <class T>
struct Vector {
  static Vector of(const std::optional<Tensor>& tensor) {
    if (!tensor) return {nullptr, false};
    return {tensor->raw_data(), tensor->dtype() == dtype_of<T>()};
  }

  SKERRY_HOST_DEVICE double at(int64_t i, double otherwise) const {
    if (data == nullptr) return otherwise;
    return is_narrow ? static_cast<SumType<T>>(static_cast<const T*>(data)[i])
                     : static_cast<const SumType<T>*>(data)[i];
  }

  const void* data;
  bool is_narrow;
};

template <class T>
struct Fold {
  SKERRY_HOST_DEVICE void operator()(int64_t i, SumType<T>* affine) const {
    const double factor = scale.at(i, 1);
    const double scaled_bias = bias.data == nullptr ? 0 : bias.at(i, 0) * factor;
    affine[i] = static_cast<SumType<T>>(factor);
    affine[channels + i] = static_cast<SumType<T>>(scaled_bias + shift.at(i, 0));
  }

  Vector<T> bias;
  Vector<T> scale;
  Vector<T> shift;
  int64_t channels;
};

constexpr int64_t kBandRows = 64;

template <class From, class To, int kWidth>
struct SumBand {
  SKERRY_HOST_DEVICE void operator()(int64_t i, To* sums) const {
    const auto [band, first, count] = Strip<kWidth>(i, columns);
    SumType<From> totals[kWidth] = {};
    for (int64_t row = band * kBandRows; row < rows && row < (band + 1) * kBandRows; ++row) {
      const From* values = matrix + row * stride + first;
      for (int64_t c = 0; c < count; ++c) totals[c] += static_cast<SumType<From>>(values[c]);
    }
    for (int64_t c = 0; c < count; ++c) {
      sums[band * columns + first + c] = To(static_cast<SumType<To>>(totals[c]));
    }
  }

  const From* matrix;
  int64_t rows;
  int64_t columns;
  int64_t stride;
};

template <class From, class To>
void sum_each_band(const Context& context, const From* matrix, int64_t rows, int64_t columns,
                   int64_t stride, BufferView<To> sums) {
  const int64_t bands = std::max<int64_t>(ceil_div(rows, kBandRows), 1);
  visit_strip(context, [&]<int kWidth>() {
    for_range(context.stream(), {bands * Strip<kWidth>::count(columns), "sum rows", 32},
              SumBand<From, To, kWidth>{matrix, rows, columns, stride}, sums);
  });
}

/// Sums bands, then bands of those sums, until one is left. Short sums do not drift.
template <class From, class To>
void sum_bands(const Context& context, const From* matrix, int64_t rows, int64_t stride,
               BufferView<To> result) {
  const int64_t columns = result.size();
  if (rows <= kBandRows) return sum_each_band(context, matrix, rows, columns, stride, result);
  const int64_t bands = ceil_div(rows, kBandRows);
  Buffer<double> sums(context, bands * columns);
  sum_each_band(context, matrix, rows, columns, stride, sums.view());
  sum_bands<double>(context, sums.data(), bands, columns, result);
}

}  // namespace

Tensor fold_affine(const Context& context, const SparseConvOptions& options, int64_t channels,
                   DType dtype) {
  const auto pack = [&](const std::optional<Tensor>& vector) {
    return vector ? std::optional(packed(context, *vector)) : std::nullopt;
  };
  const auto bias = pack(options.bias);
  const auto scale = pack(options.scale);
  const auto shift = pack(options.shift);
  Tensor affine = Tensor::empty(context, {2, channels}, sum_dtype(dtype));
  const TensorOperation operation(context.stream(), "sparse_conv",
                                  {if_present(bias), if_present(scale), if_present(shift)}, {});
  visit_real(dtype, [&]<class T>() {
    for_range(context.stream(), {channels, "fold epilogue"},
              Fold<T>{Vector<T>::of(bias), Vector<T>::of(scale), Vector<T>::of(shift), channels},
              affine.view<SumType<T>>());
  });
  return affine;
}

Tensor sum_rows(const Context& context, const Tensor& matrix) {
  Tensor sums = Tensor::empty(context, {matrix.shape()[1]}, matrix.dtype());
  visit_real(matrix.dtype(), [&]<class T>() {
    sum_bands(context, matrix.data<T>(), matrix.shape()[0], matrix.strides()[0], sums.view<T>());
  });
  return sums;
}

Tensor sum_rows(const Context& context, const Tensor& matrix, DType dtype) {
  Tensor sums = Tensor::empty(context, {matrix.shape()[1]}, dtype);
  visit_real(dtype, [&]<class T>() {
    sum_bands(context, matrix.data<SumType<T>>(), matrix.shape()[0], matrix.strides()[0],
              sums.view<T>());
  });
  return sums;
}

}  // namespace skerry::conv
