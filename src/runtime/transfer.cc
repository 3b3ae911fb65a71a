#include "skerry/runtime/transfer.h"

#include <array>

#include "base/check.h"
#include "runtime/backend.h"
#include "runtime/overlap.h"
#include "skerry/runtime/operation.h"

namespace skerry::detail {

void copy_bytes(const Stream& stream, BufferView<const std::byte> source,
                BufferView<std::byte> destination) {
  if (source.size() != destination.size()) {
    fail("copy", "source has {} bytes but destination has {}", source.size(), destination.size());
  }
  if (source.size() == 0) return;
  if (overlap(source, destination)) fail("copy", "source and destination overlap");
  if (stream.device() == cpu() && (source.device() != cpu() || destination.device() != cpu())) {
    fail("copy", "a copy from {} to {} needs a cuda stream, got '{}'", source.device().name(),
         destination.device().name(), stream.name());
  }
  const Operation operation(stream, "copy", std::array{access_of(source), access_of(destination)});
  stream.impl().copy(source, destination);
}

void fill8(const Stream& stream, BufferView<std::byte> destination, uint8_t value) {
  if (destination.size() == 0) return;
  const Operation operation(stream, "fill8",
                            std::array{declare_argument(stream, "fill8", destination)});
  stream.impl().fill8(destination.data(), destination.size(), value);
}

void fill32(const Stream& stream, BufferView<std::byte> destination, uint32_t value) {
  if (destination.size() == 0) return;
  if (destination.size() % 4 != 0 || reinterpret_cast<uintptr_t>(destination.data()) % 4 != 0) {
    fail("fill32", "destination must be whole, aligned 32-bit words, got {} bytes at {}",
         destination.size(), fmt::ptr(destination.data()));
  }
  const Operation operation(stream, "fill32",
                            std::array{declare_argument(stream, "fill32", destination)});
  stream.impl().fill32(reinterpret_cast<uint32_t*>(destination.data()), destination.size() / 4,
                       value);
}

}  // namespace skerry::detail
