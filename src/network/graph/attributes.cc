#include "network/graph/attributes.h"

#include <algorithm>
#include <utility>

#include "base/check.h"

namespace skerry::nn {

TensorSource source_of(const Weights& weights) {
  return {weights.source(),
          [&](const std::string& name) {
            return TensorInfo{name, weights.at(name).dtype(), weights.at(name).shape()};
          },
          [&](const std::string& name) { return weights.at(name).to(Context()); }};
}

Attributes::Attributes(const Json& object, std::string place, std::string_view op_name,
                       const TensorSource& tensors)
    : JsonFields(object, std::move(place)), op(op_name), tensors_(tensors) {}

TensorInfo Attributes::tensor(const char* key, bool may_be_int8) {
  const std::string name = text(key);
  if (name.empty()) fail(where, "a tensor's name is empty");
  TensorInfo info = tensors_.info(name);
  const bool is_real = info.dtype >= DType::kFloat16 && info.dtype <= DType::kFloat64;
  if (!is_real && (!may_be_int8 || info.dtype != DType::kInt8))
    fail(where, "'{}' cannot have the dtype {}", name, name_of(info.dtype));
  return info;
}

std::optional<TensorInfo> Attributes::optional_tensor(const char* key) {
  return has(key) ? std::optional(tensor(key)) : std::nullopt;
}

DType read_dtype(JsonFields& fields, const char* key, std::span<const DType> allowed) {
  std::vector<std::string_view> names(allowed.size());
  std::ranges::transform(allowed, names.begin(), name_of);
  return allowed[fields.choice(key, names)];
}

}  // namespace skerry::nn
