#include "network/layers/parameters.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/check.h"
#include "base/real.h"
#include "network/ops/affine.h"

namespace skerry::nn {
namespace {

using Values = Affine::Values;

bool all_are(const Dims& values, int64_t expected) {
  return std::ranges::count(values, expected) == std::ssize(values);
}

Values values_of(const Weights& weights, const std::string& name, const Tensor& tensor) {
  check_real(weights.source(), fmt::format("'{}'", name), tensor.dtype());
  Values values(tensor.size());
  visit_real(tensor.dtype(), [&]<class T>() {
    std::ranges::transform(tensor.to_vector<T>(), values.begin(),
                           [](T value) { return static_cast<SumType<T>>(value); });
  });
  return values;
}

Tensor upload(const Context& context, const Values& values, const Dims& shape, DType dtype) {
  return visit_real(dtype, [&]<class T>() {
    std::vector<T> rounded(values.size());
    std::ranges::transform(values, rounded.begin(), [](double value) {
      return static_cast<T>(static_cast<SumType<T>>(value));
    });
    return Tensor::from_values(context, rounded, shape);
  });
}

Dims shape_in(WeightLayout layout, const SparseConvSpec& spec) {
  Dims shape = spec.kernel_size;
  shape.push_back(spec.in_channels);
  shape.insert(layout == WeightLayout::kOutFirst ? shape.begin() : shape.end(), spec.out_channels);
  return shape;
}

WeightLayout layout_of(const Weights& weights, const std::string& name,
                       const SparseConvSpec& spec) {
  if (spec.layout) return *spec.layout;
  const Dims& shape = weights.at(name).shape();
  const Dims out_first = shape_in(WeightLayout::kOutFirst, spec);
  const Dims kernel_first = shape_in(WeightLayout::kKernelFirst, spec);
  if (shape != out_first && shape != kernel_first) {
    fail(weights.source(), "'{}' must have shape {} or {}, got {}", name, out_first, kernel_first,
         shape);
  }
  if (out_first == kernel_first && spec.out_channels > 1) {
    fail(weights.source(), "'{}' has shape {}, which fits both layouts: set the layer's layout",
         name, shape);
  }
  return shape == out_first ? WeightLayout::kOutFirst : WeightLayout::kKernelFirst;
}

}  // namespace

bool is_pointwise(const SparseConvSpec& spec) {
  const bool keeps_sites = spec.kind == ConvKind::kSubmanifold ||
                           (spec.kind != ConvKind::kInverse && all_are(spec.stride.values, 1) &&
                            all_are(spec.padding.values, 0));
  return keeps_sites && all_are(spec.kernel_size, 1);
}

Tensor load_weight(const Context& context, const Weights& weights, const std::string& name,
                   const SparseConvSpec& spec) {
  const std::string key = name + ".weight";
  const WeightLayout layout = layout_of(weights, key, spec);
  Tensor weight = weights.at(key, shape_in(layout, spec));
  if (layout == WeightLayout::kOutFirst && !is_pointwise(spec)) {
    Dims axes(weight.ndim());
    std::iota(axes.begin(), axes.end() - 1, 1);
    weight = weight.permute(axes);
  }
  return upload(context, values_of(weights, key, weight),
                shape_in(WeightLayout::kKernelFirst, spec), spec.dtype);
}

SparseConvOptions load_options(const Context& context, const Weights& weights,
                               const std::string& name, const SparseConvSpec& spec) {
  const auto vector = [&](const std::string& key) {
    return values_of(weights, key, weights.at(key, {spec.out_channels}));
  };
  const auto result = [&](const Values& values) {
    return upload(context, values, {spec.out_channels}, sum_dtype(spec.dtype));
  };
  if (!spec.bias && weights.contains(name + ".bias")) {
    fail(weights.source(), "'{}.bias' is there, but the layer has bias = false", name);
  }
  SparseConvOptions options{.relu = spec.relu, .allow_tf32 = spec.allow_tf32};
  Affine all{.shift = spec.bias ? vector(name + ".bias") : Values()};
  if (const std::string& norm = spec.batch_norm; !norm.empty()) {
    const Values weight = vector(norm + ".weight");
    const Values bias = vector(norm + ".bias");
    const Values mean = vector(norm + ".running_mean");
    const Values variance = vector(norm + ".running_var");
    for (size_t c = 0; c < variance.size(); ++c) {
      if (!(variance[c] + spec.eps > 0)) {
        fail(weights.source(),
             "'{}.running_var' plus eps must be positive, got {} + {} in channel {}", norm,
             variance[c], spec.eps, c);
      }
    }
    all =
        all.then(Affine::of_batch_norm(mean, variance, spec.eps, weight, bias), spec.out_channels);
    options.scale = result(all.scale);
  }
  if (!all.shift.empty()) options.shift = result(all.shift);
  return options;
}

}  // namespace skerry::nn
