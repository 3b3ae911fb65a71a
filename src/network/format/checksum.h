// The checksum of a network's file. docs/network-format.md defines it.
#pragma once

#include <map>
#include <mutex>
#include <string>

#include "network/format/safetensors.h"

namespace skerry::nn {

/// Each tensor is summed where it is read or written, while it is in the cache.
class Checksum {
 public:
  /// `tensor` is packed, and on the CPU. Any thread may call it.
  void add(const std::string& name, const Tensor& tensor);
  bool has(const std::string& name) const { return lines_.contains(name); }

  /// Of the tensors so far, and of all of the metadata but "checksum".
  std::string with(const Metadata& metadata) const;

 private:
  std::mutex mutex_;
  std::map<std::string, std::string> lines_;
};

}  // namespace skerry::nn
