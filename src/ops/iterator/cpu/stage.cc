#include "ops/iterator/cpu/stage.h"

#include "ops/iterator/convert.h"

namespace skerry::dense {
namespace {

bool has_packed_lines(Patch patch, TileSize size, int64_t element_bytes) {
  return (reinterpret_cast<uintptr_t>(patch.data) & (element_bytes - 1)) == 0 &&
         (patch.step == element_bytes || size.width == 1);
}

}  // namespace

void Stage::set_dtypes(DType stored, DType wanted) {
  stored_ = stored;
  wanted_ = wanted;
  stored_bytes_ = itemsize(stored);
  wanted_bytes_ = itemsize(wanted);
}

bool Stage::is_ready(Patch patch, TileSize size, bool joined) const {
  return stored_ == wanted_ && has_packed_lines(patch, size, stored_bytes_) &&
         (!joined || size.height == 1 || patch.pitch == size.width * stored_bytes_);
}

bool Stage::has_long_lines(Patch patch, TileSize size) const {
  return (size.width >= 64 || size.height == 1) && has_packed_lines(patch, size, stored_bytes_);
}

Patch Stage::load(Patch patch, TileSize size, bool joined) {
  if (is_ready(patch, size, joined)) return patch;
  const Patch staged = buffer(size);
  if (patch.data == loaded_ && size == loaded_size_) return staged;
  loaded_ = patch.data;
  loaded_size_ = size;
  if (stored_ == wanted_) {
    move_patch(stored_bytes_, patch, staged, size);
  } else if (has_long_lines(patch, size)) {
    for (int64_t line = 0; line < size.height; ++line) {
      detail::prefetch_later_line(patch, size, line);
      convert_array(stored_, patch.data + line * patch.pitch, wanted_,
                    staged.data + line * staged.pitch, size.width);
    }
  } else {
    alignas(kAlignment) std::byte gathered[detail::kTileBytes];
    move_patch(stored_bytes_, patch, {gathered, stored_bytes_, size.width * stored_bytes_}, size);
    convert_array(stored_, gathered, wanted_, buffer_, size.width * size.height);
  }
  return staged;
}

void Stage::store(Patch patch, TileSize size) {
  const Patch staged = buffer(size);
  if (stored_ == wanted_) {
    move_patch(stored_bytes_, staged, patch, size);
  } else if (has_long_lines(patch, size)) {
    for (int64_t line = 0; line < size.height; ++line) {
      detail::prefetch_later_line(patch, size, line);
      convert_array(wanted_, staged.data + line * staged.pitch, stored_,
                    patch.data + line * patch.pitch, size.width);
    }
  } else {
    alignas(kAlignment) std::byte converted[detail::kTileBytes];
    convert_array(wanted_, buffer_, stored_, converted, size.width * size.height);
    move_patch(stored_bytes_, {converted, stored_bytes_, size.width * stored_bytes_}, patch, size);
  }
}

}  // namespace skerry::dense
