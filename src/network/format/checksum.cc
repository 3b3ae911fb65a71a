#include "network/format/checksum.h"

#include <cstring>
#include <span>
#include <utility>

#include "base/check.h"

namespace skerry::nn {
namespace {

/// Fletcher-4 runs at about a word in each cycle, so a load stays as fast as its read.
std::string fletcher4(std::span<const std::byte> bytes) {
  uint64_t sums[4] = {};
  const auto add = [&](const std::byte* from, size_t count) {
    uint32_t word = 0;
    std::memcpy(&word, from, count);
    sums[3] += sums[2] += sums[1] += sums[0] += word;
  };
  const size_t whole = bytes.size() / 4 * 4;
  for (size_t i = 0; i < whole; i += 4) add(bytes.data() + i, 4);
  if (whole < bytes.size()) add(bytes.data() + whole, bytes.size() - whole);
  return fmt::format("{:016x}{:016x}{:016x}{:016x}", sums[0], sums[1], sums[2], sums[3]);
}

}  // namespace

void Checksum::add(const std::string& name, const Tensor& tensor) {
  const BufferView<const std::byte> bytes = tensor.footprint();
  std::string line =
      fmt::format("{} {} {} {}\n", name, name_of(tensor.dtype()), fmt::join(tensor.shape(), ","),
                  fletcher4({bytes.data(), static_cast<size_t>(bytes.size())}));
  const std::scoped_lock lock(mutex_);
  lines_[name] = std::move(line);
}

std::string Checksum::with(const Metadata& metadata) const {
  std::string text;
  for (const auto& [key, value] : metadata) {
    if (key != "checksum") text += fmt::format("{} {}\n", key, value);
  }
  for (const auto& entry : lines_) text += entry.second;
  return fletcher4(std::as_bytes(std::span(text)));
}

}  // namespace skerry::nn
