// Forward is one pass over the features. Backward is two: the sums, and then the gradients.
#include "skerry/conv/batch_norm.h"

#include <algorithm>
#include <cmath>

#include "base/check.h"
#include "base/math.h"
#include "base/real.h"
#include "ops/conv/moments.h"
#include "ops/conv/strip.h"
#include "skerry/dense/reductions.h"
#include "skerry/runtime/for_range.h"
#include "tensor/operands.h"

namespace skerry {
namespace {

using conv::Strip;

/// Rows for each call: enough on the CPU to pay for a strip's factors, and one on a GPU.
template <int kWidth>
inline constexpr int64_t kRowsPerCall = kWidth == 1 ? 1 : 64;
constexpr int64_t kBandRows = 64;

/// Packed tensors. The pointers that may be null stand for absent ones.
template <class T>
struct Norm {
  using Sum = SumType<T>;

  SKERRY_HOST_DEVICE Sum inverse_deviation(int64_t c) const {
    return 1 / std::sqrt(moments[columns + c] + epsilon);
  }
  SKERRY_HOST_DEVICE Sum scale(int64_t c) const {
    return inverse_deviation(c) * (weight != nullptr ? weight[c] : 1);
  }
  SKERRY_HOST_DEVICE int64_t end_of(int64_t band, int64_t length) const {
    return (band + 1) * length < rows ? (band + 1) * length : rows;
  }

  int64_t rows;
  int64_t columns;
  const T* features;
  const Sum* moments;
  const Sum* weight;
  Sum epsilon;
};

template <class T, int kWidth>
struct Normalise {
  using Sum = SumType<T>;

  SKERRY_HOST_DEVICE void operator()(int64_t i) const {
    const Strip<kWidth> strip(i, norm.columns);
    Sum means[kWidth];
    Sum scales[kWidth];
    Sum shifts[kWidth];
    for (int64_t c = 0; c < strip.width; ++c) {
      means[c] = norm.moments[strip.first + c];
      scales[c] = norm.scale(strip.first + c);
      shifts[c] = bias != nullptr ? bias[strip.first + c] : 0;
    }
    const Sum least = relu ? 0 : -INFINITY;
    const int64_t end = norm.end_of(strip.item, kRowsPerCall<kWidth>);
    for (int64_t row = strip.item * kRowsPerCall<kWidth>; row < end; ++row) {
      const int64_t at = row * norm.columns + strip.first;
      const auto write = [&, to = out + at, from = norm.features + at](auto added) {
        for (int64_t c = 0; c < strip.width; ++c) {
          const Sum value =
              added(c, (static_cast<Sum>(from[c]) - means[c]) * scales[c] + shifts[c]);
          to[c] = T(value < least ? least : value);
        }
      };
      if (residual == nullptr) {
        write([](int64_t, Sum value) { return value; });
      } else {
        write([more = residual + at](int64_t c, Sum value) {
          return value + static_cast<Sum>(more[c]);
        });
      }
    }
  }

  Norm<T> norm;
  const Sum* bias;
  const T* residual;
  bool relu;
  T* out;
};

/// The gradient behind the ReLU.
template <class T>
struct Upstream {
  using Sum = SumType<T>;

  template <class Use>
  SKERRY_HOST_DEVICE void for_each(int64_t at, int64_t width, Use use) const {
    const T* from = grad + at;
    if (relu_output == nullptr) {
      for (int64_t c = 0; c < width; ++c) use(c, static_cast<Sum>(from[c]));
      return;
    }
    const T* gate = relu_output + at;
    for (int64_t c = 0; c < width; ++c) {
      const auto value = static_cast<Sum>(from[c]);
      use(c, static_cast<Sum>(gate[c]) <= 0 ? 0 : value);
    }
  }

  const T* grad;
  const T* relu_output;
};

/// For each band: the gradients of the weight, and then of the bias.
template <class T, int kWidth>
struct SumGradients {
  using Sum = SumType<T>;

  SKERRY_HOST_DEVICE void operator()(int64_t i, Sum* bands) const {
    const Strip<kWidth> strip(i, norm.columns);
    const Sum* means = norm.moments + strip.first;
    Sum products[kWidth] = {};
    Sum sums[kWidth] = {};
    for (int64_t row = strip.item * kBandRows; row < norm.end_of(strip.item, kBandRows); ++row) {
      const int64_t at = row * norm.columns + strip.first;
      upstream.for_each(at, strip.width, [&, from = norm.features + at](int64_t c, Sum grad) {
        products[c] += grad * (static_cast<Sum>(from[c]) - means[c]);
        sums[c] += grad;
      });
    }
    Sum* to = bands + 2 * strip.item * norm.columns + strip.first;
    for (int64_t c = 0; c < strip.width; ++c) {
      to[c] = products[c] * norm.inverse_deviation(strip.first + c);
      to[norm.columns + c] = sums[c];
    }
  }

  Norm<T> norm;
  Upstream<T> upstream;
};

template <class T, int kWidth>
struct SpreadGradients {
  using Sum = SumType<T>;

  SKERRY_HOST_DEVICE void operator()(int64_t i) const {
    const Strip<kWidth> strip(i, norm.columns);
    Sum means[kWidth];
    Sum scales[kWidth];
    Sum slopes[kWidth];
    Sum levels[kWidth];
    for (int64_t c = 0, own = strip.first; c < strip.width; ++c, ++own) {
      const auto count = static_cast<Sum>(norm.rows);
      means[c] = norm.moments[own];
      scales[c] = norm.scale(own);
      slopes[c] = totals != nullptr ? totals[own] * norm.inverse_deviation(own) / count : 0;
      levels[c] = totals != nullptr ? totals[norm.columns + own] / count : 0;
    }
    const int64_t end = norm.end_of(strip.item, kRowsPerCall<kWidth>);
    for (int64_t row = strip.item * kRowsPerCall<kWidth>; row < end; ++row) {
      const int64_t at = row * norm.columns + strip.first;
      T* to = out + at;
      const T* from = norm.features + at;
      if (totals == nullptr) {
        upstream.for_each(at, strip.width,
                          [&](int64_t c, Sum grad) { to[c] = T(grad * scales[c]); });
      } else {
        upstream.for_each(at, strip.width, [&](int64_t c, Sum grad) {
          const Sum deviation = static_cast<Sum>(from[c]) - means[c];
          to[c] = T((grad - levels[c] - deviation * slopes[c]) * scales[c]);
        });
      }
      if (residual == nullptr) continue;
      upstream.for_each(at, strip.width,
                        [copy = residual + at](int64_t c, Sum grad) { copy[c] = T(grad); });
    }
  }

  Norm<T> norm;
  Upstream<T> upstream;
  const Sum* totals;  // Null if the moments are constants.
  T* out;
  T* residual;
};

using MaybeTensor = std::optional<Tensor>;

template <class T>
const T* data_of(const MaybeTensor& tensor) {
  return tensor ? tensor->data<T>() : nullptr;
}

/// The checked and packed arguments that forward and backward share.
struct Operands {
  Operands(std::string_view name, const Context& own, const Tensor& x, const Tensor& given_moments,
           const MaybeTensor& given_weight, double given_epsilon)
      : op(name), context(own), epsilon(given_epsilon) {
    Arguments(op, context).check("features", x, 2);
    check_real(op, "features", x.dtype());
    if (!(epsilon >= 0)) fail(op, "epsilon must not be negative, got {}", epsilon);
    features = packed(context, x);
    Arguments(op, context).check("moments", given_moments, {2, columns()}, sum_dtype(x.dtype()));
    moments = packed(context, given_moments);
    weight = vector("weight", given_weight);
  }

  int64_t rows() const { return features.shape()[0]; }
  int64_t columns() const { return features.shape()[1]; }

  MaybeTensor checked(std::string_view name, const MaybeTensor& given, const Dims& shape,
                      DType dtype) const {
    if (!given) return {};
    Arguments(op, context).check(name, *given, shape, dtype);
    return packed(context, *given);
  }
  MaybeTensor vector(std::string_view name, const MaybeTensor& given) const {
    return checked(name, given, {columns()}, moments.dtype());
  }
  MaybeTensor matrix(std::string_view name, const MaybeTensor& given) const {
    return checked(name, given, features.shape(), features.dtype());
  }

  template <class T>
  Norm<T> norm() const {
    using Sum = SumType<T>;
    return {rows(),
            columns(),
            features.data<T>(),
            moments.data<Sum>(),
            data_of<Sum>(weight),
            static_cast<Sum>(epsilon)};
  }

  template <int kWidth>
  Range calls(int64_t rows_in_each) const {
    return {ceil_div(rows(), rows_in_each) * Strip<kWidth>::count(columns()), op, 8};
  }

  std::string_view op;
  const Context& context;
  double epsilon;
  Tensor features;
  Tensor moments;
  MaybeTensor weight;
};

}  // namespace

Tensor channel_moments(const Context& context, const Tensor& features) {
  constexpr std::string_view kOp = "channel_moments";
  Arguments(kOp, context).check("features", features, 2);
  check_real(kOp, "features", features.dtype());
  const Tensor matrix = with_dense_rows(context, features);
  const TensorOperation operation(context.stream(), kOp, {&matrix}, {});
  const conv::Moments moments(context, matrix, nullptr);
  moments.measure();
  return moments.finish();
}

Tensor batch_norm(const Context& context, const Tensor& features, const Tensor& moments,
                  const BatchNormOptions& options) {
  const Operands in("batch_norm", context, features, moments, options.weight, options.epsilon);
  const MaybeTensor bias = in.vector("bias", options.bias);
  const MaybeTensor residual = in.matrix("residual", options.residual);
  Tensor out = Tensor::empty(context, features.shape(), features.dtype());
  const TensorOperation operation(
      context.stream(), in.op,
      {&in.features, &in.moments, if_present(in.weight), if_present(bias), if_present(residual)},
      {&out});
  visit_real(out.dtype(), [&]<class T>() {
    conv::visit_strip(context, [&]<int kWidth>() {
      for_range(context.stream(), in.calls<kWidth>(kRowsPerCall<kWidth>),
                Normalise<T, kWidth>{in.norm<T>(), data_of<SumType<T>>(bias), data_of<T>(residual),
                                     options.relu, out.mutable_data<T>()});
    });
  });
  return out;
}

BatchNormGradients batch_norm_backward(const Context& context, const Tensor& grad_output,
                                       const Tensor& features, const Tensor& moments,
                                       const BatchNormBackwardOptions& options) {
  const Operands in("batch_norm_backward", context, features, moments, options.weight,
                    options.epsilon);
  const MaybeTensor grad = in.matrix("grad_output", grad_output);
  const MaybeTensor gate = in.matrix("relu_output", options.relu_output);
  BatchNormGradients result;
  result.features = Tensor::empty(context, features.shape(), features.dtype());
  if (options.need_residual)
    result.residual = Tensor::empty(context, features.shape(), features.dtype());
  const Tensor bands =
      Tensor::empty(context, {ceil_div(in.rows(), kBandRows), 2 * in.columns()}, moments.dtype());
  const TensorOperation operation(
      context.stream(), in.op,
      {&in.features, &in.moments, if_present(in.weight), if_present(grad), if_present(gate)},
      {&result.features, if_present(result.residual)});
  visit_real(features.dtype(), [&]<class T>() {
    using Sum = SumType<T>;
    const Upstream<T> upstream{data_of<T>(grad), data_of<T>(gate)};
    conv::visit_strip(context, [&]<int kWidth>() {
      for_range(context.stream(), in.calls<kWidth>(kBandRows),
                SumGradients<T, kWidth>{in.norm<T>(), upstream}, bands.view<Sum>());
      const Tensor totals = sum(context, bands, {.axis = Dims{0}});
      for_range(context.stream(), in.calls<kWidth>(kRowsPerCall<kWidth>),
                SpreadGradients<T, kWidth>{
                    in.norm<T>(), upstream, options.moments_are_own ? totals.data<Sum>() : nullptr,
                    result.features.mutable_data<T>(),
                    result.residual ? result.residual->mutable_data<T>() : nullptr});
      result.weight = clone(context, totals.slice(0, {0, in.columns()}));
      result.bias = clone(context, totals.slice(0, {in.columns()}));
    });
  });
  return result;
}

}  // namespace skerry
