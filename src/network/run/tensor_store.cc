#include "network/run/tensor_store.h"

#include <algorithm>
#include <cmath>

#include "base/check.h"
#include "ops/iterator/convert.h"
#include "skerry/dense/copy.h"
#include "tensor/operands.h"

namespace skerry::nn {
namespace {

Tensor in_dtype(const Tensor& tensor, DType dtype) {
  return tensor.dtype() == dtype ? tensor : astype(Context(), tensor, dtype);
}

/// Throws if the weight leaves the dtype's range. A column counts by its scale, since a norm may
/// make much of a small one.
Tensor rounded(std::string_view op, const std::string& name, const Tensor& weight, DType dtype,
               std::span<const double> scales) {
  constexpr double kLargestError = 0.01;
  Tensor result = in_dtype(weight, dtype);
  const bool keeps_range = weight.dtype() == dtype || weight.dtype() == DType::kFloat16 ||
                           (weight.dtype() != DType::kFloat64 && dtype != DType::kFloat16);
  if (keeps_range) return result;
  const Tensor before = astype(Context(), weight, DType::kFloat64);
  const Tensor after = astype(Context(), result, DType::kFloat64);
  const auto* const given = before.data<double>();
  const auto* const kept = after.data<double>();
  double error = 0;
  double size = 0;
  for (int64_t i = 0; i < before.size(); ++i) {
    if (!std::isfinite(given[i])) continue;
    if (std::isinf(kept[i]))
      fail(op, "'{}' has the value {:g}, which is too large for {}", name, given[i],
           name_of(dtype));
    const double scale = scales.empty() ? 1 : scales[i % std::ssize(scales)];
    error += std::pow((kept[i] - given[i]) * scale, 2);
    size += std::pow(given[i] * scale, 2);
  }
  if (error > kLargestError * kLargestError * size) {
    fail(op, "'{}' has values that are too small for {}, which would change its result by {:.0f}%",
         name, name_of(dtype), 100 * std::sqrt(error / size));
  }
  return result;
}

}  // namespace

Tensor TensorStore::Loader::as_stored(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  const auto [entry, is_new] = store_.others_.try_emplace(name);
  if (is_new) entry->second = clone(Context(), source_.read(name));
  return entry->second;
}

std::vector<double> TensorStore::Loader::values(const std::string& name) {
  const Tensor stored = as_stored(name);
  std::vector<double> all(stored.size());
  dense::convert_array(stored.dtype(), stored.raw_data(), DType::kFloat64, all.data(),
                       stored.size());
  return all;
}

Tensor TensorStore::Loader::table(const std::string& name, DType dtype) {
  return rounded(source_.name, name, as_stored(name), dtype, {}).to(context_);
}

std::shared_ptr<const conv::Packed> TensorStore::Loader::weight(const std::string& name,
                                                                DType features,
                                                                std::span<const double> scales) {
  Weight& entry = [&]() -> Weight& {
    const std::scoped_lock lock(mutex_);
    return store_.weights_[{name, features}];
  }();
  // A thread reads and packs a whole weight, which is then still in its cache.
  const std::scoped_lock packing(entry.mutex);
  if (entry.packed != nullptr) return entry.packed;
  Tensor weight = source_.read(name);
  if (weight.dtype() != DType::kInt8)
    weight = in_dtype(rounded(source_.name, name, weight, store_.precision_, scales), features);
  entry.packed = conv::pack(context_, weight.to(context_), features);
  context_.stream().synchronize();
  return entry.packed;
}

std::map<std::string, Tensor> TensorStore::unpack() const {
  std::map<std::string, Tensor> all = others_;
  for (const auto& [key, entry] : weights_) {
    const Tensor weight = conv::unpack(entry.packed->data.device(), *entry.packed).to(Context());
    all[key.first] = weight.dtype() == DType::kInt8 ? weight : in_dtype(weight, precision_);
  }
  return all;
}

}  // namespace skerry::nn
