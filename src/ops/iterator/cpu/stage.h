// Kernels take only aligned lines of their own dtype, without gaps. A stage makes them, in the
// cache, out of an operand with any other dtype or layout.
#pragma once

#include <cstddef>
#include <cstdint>

#include "skerry/base/dtype.h"
#include "skerry/runtime/allocator.h"
#include "tensor/tiles.h"

namespace skerry::dense {

using detail::Patch;
using detail::TileSize;

class Stage {
 public:
  void set_dtypes(DType stored, DType wanted);

  /// Whether a kernel can use `patch` where it lies. If `joined`, each line must follow the last.
  bool is_ready(Patch patch, TileSize size, bool joined) const;

  /// `patch` if it is ready, or else a copy in the buffer.
  Patch load(Patch patch, TileSize size, bool joined);

  /// Joined lines, with room for `kTileBytes`.
  Patch buffer(TileSize size) { return {buffer_, wanted_bytes_, size.width * wanted_bytes_}; }

  /// Writes the buffer to `patch`.
  void store(Patch patch, TileSize size);

 private:
  /// Whether to convert each line of `patch` where it lies.
  bool has_long_lines(Patch patch, TileSize size) const;

  DType stored_;
  DType wanted_;
  int64_t stored_bytes_;
  int64_t wanted_bytes_;

  // What the buffer holds. A broadcast operand is often the same for many tiles.
  const std::byte* loaded_ = nullptr;
  TileSize loaded_size_;

  alignas(kAlignment) std::byte buffer_[detail::kTileBytes];
};

}  // namespace skerry::dense
