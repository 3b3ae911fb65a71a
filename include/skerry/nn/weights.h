// A trained model's tensors, under their PyTorch names.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "skerry/base/api.h"
#include "skerry/tensor.h"

namespace skerry {

/// The largest JSON header of a safetensors file: room for about 150,000 tensors.
inline constexpr int64_t kMaxSafetensorsHeaderBytes = int64_t{16} << 20;

/// Every error is a `ValueError` that starts with `source()`.
class SKERRY_API Weights {
 public:
  explicit Weights(std::map<std::string, Tensor> tensors, std::string source = "Weights");

  /// Checks a safetensors file and reads all of it into read-only tensors on the CPU.
  static Weights load(const std::filesystem::path& path);

  /// Where the tensors came from, such as the file's path.
  const std::string& source() const { return source_; }

  /// In ascending order.
  std::vector<std::string> names() const;
  bool contains(const std::string& name) const;

  /// Throws if the tensor is missing, or has a dtype that Skerry lacks, such as an 8-bit float.
  const Tensor& at(const std::string& name) const;

  /// Also throws if it has another shape.
  const Tensor& at(const std::string& name, const Dims& shape) const;

 private:
  std::map<std::string, Tensor> tensors_;
  std::map<std::string, std::string> foreign_dtypes_;
  std::string source_;
};

}  // namespace skerry
