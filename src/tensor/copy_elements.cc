// The strided copy. A CUDA build compiles this file as CUDA.
#include <bit>
#include <cstdint>

#include "skerry/iterator/map_kernel.h"
#include "skerry/runtime/parallel.h"
#include "tensor/operands.h"
#include "tensor/tiles.h"
#include "tensor/walk.h"

namespace skerry {
namespace {

using detail::Patch;
using detail::Walk;

void copy_on_cpu(const Walk& walk, int64_t element) {
  const detail::WalkTiles tiles(walk, element);
  parallel_for(tiles.count(), tiles.grain(), [&](int64_t begin, int64_t end) {
    alignas(kAlignment) std::byte buffer[detail::kTileBytes];
    for (int64_t i = begin; i < end; ++i) {
      const detail::WalkTile tile = tiles[i];
      Patch from = tile.patches[1];
      // Lines that are a power of two apart evict each other, so both sides go by whole lines.
      if (tiles.is_crossed()) {
        const Patch staged{buffer, element, tile.size.width * element};
        move_patch(element, from, staged, tile.size);
        from = staged;
      }
      move_patch(element, from, tile.patches[0], tile.size);
    }
  });
}

struct SameWord {
  template <class Word>
  SKERRY_HOST_DEVICE Word operator()(Word word) const {
    return word;
  }
};

void copy_on_cuda(const Stream& stream, detail::MapJob& job, int64_t element) {
  Walk& walk = job.walk;
  // The widest word, up to 8 bytes, that keeps every access aligned.
  const int64_t word = int64_t{1} << std::countr_zero(reinterpret_cast<uintptr_t>(walk.data[0]) |
                                                      reinterpret_cast<uintptr_t>(walk.data[1]) |
                                                      static_cast<uintptr_t>(element) | 8U);
  if (word < element) walk.axes[walk.rank++] = {element / word, {word, word}};
  const auto launch = [&]<class Word>(Word) {
    detail::launch_map<SameWord, Word, Word>(nullptr, stream, "copy", job);
  };
  if (word == 8) return launch(uint64_t{});
  if (word == 4) return launch(uint32_t{});
  if (word == 2) return launch(uint16_t{});
  launch(uint8_t{});
}

}  // namespace

void copy_elements(const Stream& stream, const Tensor& source, const Tensor& destination) {
  if (destination.size() == 0) return;
  const TensorOperation operation(stream, "copy", {&source}, {&destination});
  destination.mutable_raw_data();  // Throws if it is read-only.
  const int64_t element = itemsize(source.dtype());
  detail::MapJob job;
  detail::plan_elementwise(job.walk, destination.shape(), {&destination, &source});
  if (stream.device() != cpu()) return copy_on_cuda(stream, job, element);
  if (stream.is_inline()) return copy_on_cpu(job.walk, element);
  detail::enqueue(stream, [walk = job.walk, element] { copy_on_cpu(walk, element); });
}

}  // namespace skerry
