// The safetensors format: the header's length in 8 little-endian bytes, a JSON header that gives
// each tensor's dtype, shape and range of bytes, and then those bytes, without gaps.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "skerry/base/function.h"
#include "skerry/tensor.h"

namespace skerry {

using Metadata = std::map<std::string, std::string>;

/// A file whose header has been read and checked. Every error is a `ValueError` that starts with
/// `name()`.
class Safetensors {
 public:
  struct Entry {
    std::string dtype_name;
    std::optional<DType> dtype;  ///< Absent if Skerry lacks it.
    Dims shape;
    int64_t begin;
    int64_t end;
  };

  explicit Safetensors(const std::filesystem::path& path);

  /// `bytes` must outlive this object.
  Safetensors(std::span<const std::byte> bytes, std::string name);

  const std::string& name() const { return name_; }
  const std::map<std::string, Entry>& entries() const { return entries_; }

  /// Those of its values that are text, as the format demands.
  const Metadata& metadata() const { return metadata_; }

  /// Throws if the tensor is missing, or has a dtype that Skerry lacks.
  const Entry& at(const std::string& tensor) const;

  /// A read-only copy on the CPU. Several threads may read at once.
  Tensor read(const std::string& tensor) const;

 private:
  std::string read_header();
  void read_entries();

  std::string name_;
  int64_t size_ = 0;
  std::function<void(int64_t offset, int64_t count, void* to)> read_;
  int64_t data_start_ = 0;
  std::map<std::string, Entry> entries_;
  Metadata metadata_;
};

/// Gives a file to `write`, piece by piece. The tensors are on the CPU.
void write_safetensors(const std::map<std::string, Tensor>& tensors, const Metadata& metadata,
                       FunctionRef<void(std::span<const std::byte>)> write);

}  // namespace skerry
