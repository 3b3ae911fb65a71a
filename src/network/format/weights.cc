#include "skerry/nn/weights.h"

#include <algorithm>
#include <utility>

#include "base/check.h"
#include "network/format/safetensors.h"

namespace skerry {

Weights::Weights(std::map<std::string, Tensor> tensors, std::string source)
    : tensors_(std::move(tensors)), source_(std::move(source)) {}

Weights Weights::load(const std::filesystem::path& path) {
  const Safetensors file(path);
  Weights weights({}, file.name());
  for (const auto& [name, entry] : file.entries()) {
    if (entry.dtype) {
      weights.tensors_[name] = file.read(name);
    } else {
      weights.foreign_dtypes_[name] = entry.dtype_name;
    }
  }
  return weights;
}

std::vector<std::string> Weights::names() const {
  std::vector<std::string> names;
  names.reserve(tensors_.size() + foreign_dtypes_.size());
  for (const auto& entry : tensors_) names.push_back(entry.first);
  for (const auto& entry : foreign_dtypes_) names.push_back(entry.first);
  std::ranges::sort(names);
  return names;
}

bool Weights::contains(const std::string& name) const {
  return tensors_.contains(name) || foreign_dtypes_.contains(name);
}

const Tensor& Weights::at(const std::string& name) const {
  if (const auto found = tensors_.find(name); found != tensors_.end()) return found->second;
  if (const auto found = foreign_dtypes_.find(name); found != foreign_dtypes_.end()) {
    fail(source_, "'{}' has the dtype {}, which Skerry lacks", name, found->second);
  }
  // A wrapper such as DistributedDataParallel puts its own name in front of every key.
  for (const auto& [other, tensor] : tensors_) {
    if (other.ends_with("." + name))
      fail(source_, "'{}' is missing, but '{}' is there", name, other);
  }
  fail(source_, "'{}' is missing", name);
}

const Tensor& Weights::at(const std::string& name, const Dims& shape) const {
  const Tensor& tensor = at(name);
  if (tensor.shape() != shape) {
    fail(source_, "'{}' must have shape {}, got {}", name, shape, tensor.shape());
  }
  return tensor;
}

}  // namespace skerry
