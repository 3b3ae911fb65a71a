#include "network/run/setup.h"

#include <utility>

#include "ops/iterator/convert.h"

namespace skerry::nn {

Values Setup::code_scales(size_t operand) const {
  Values all;
  for (const std::string& name : operands.rows(operand).scales) {
    const Values part = tensors.values(name);
    all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

Tensor Setup::upload(const Values& values, Dims shape, std::optional<DType> dtype) const {
  const Tensor host =
      Tensor::empty(Context(), std::move(shape), dtype.value_or(sum_dtype(feature_dtype)));
  dense::convert_array(DType::kFloat64, values.data(), host.dtype(), host.mutable_raw_data(),
                       host.size());
  return host.to(context);
}

std::optional<Tensor> Setup::upload(const Values& values) const {
  return values.empty() ? std::nullopt : std::optional(upload(values, {std::ssize(values)}));
}

}  // namespace skerry::nn
