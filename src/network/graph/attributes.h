// The fields of a step, from which its op is made.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "network/graph/json_fields.h"
#include "skerry/nn/weights.h"
#include "skerry/tensor.h"

namespace skerry::nn {

struct TensorInfo {
  std::string name;
  DType dtype;
  Dims shape;
};

/// Where a graph's tensors come from. Both functions throw if there is none of that name.
struct TensorSource {
  std::string name;  ///< Starts every error.
  std::function<TensorInfo(const std::string&)> info;
  std::function<Tensor(const std::string&)> read;  ///< On the CPU. Any thread may call it.
};

/// `weights` must outlive it.
TensorSource source_of(const Weights& weights);

class Attributes : public JsonFields {
 public:
  Attributes(const Json& object, std::string place, std::string_view op_name,
             const TensorSource& tensors);

  /// A field that names a real tensor. Its elements are not read.
  TensorInfo tensor(const char* key, bool may_be_int8 = false);
  std::optional<TensorInfo> optional_tensor(const char* key);

  /// For a class that stands for several.
  const std::string_view op;

 private:
  const TensorSource& tensors_;
};

/// The field `key`, which names one of `allowed`.
DType read_dtype(JsonFields& fields, const char* key, std::span<const DType> allowed);

}  // namespace skerry::nn
