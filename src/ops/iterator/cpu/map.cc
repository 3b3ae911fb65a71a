// Feeds the tiles of an elementwise job to its loop.
#include <algorithm>
#include <array>

#include "ops/iterator/cpu/stage.h"
#include "ops/iterator/map.h"
#include "simd/targets.h"
#include "skerry/runtime/parallel.h"

namespace skerry {

bool detail::uses_avx2() { return current_simd_target() <= SimdTarget::kAvx2; }

namespace dense {
namespace {

using detail::kMaxOperands;
using Stages = std::array<Stage, kMaxOperands>;

/// A shorter line would spend its time in the call and the loop's tail, so such lines are joined.
constexpr int64_t kShortLine = 64;

void run_tile(const detail::WalkTile& tile, Stages& stages, int operands,
              const detail::MapKernel& kernel) {
  const TileSize size = tile.size;
  const bool joined = size.width < kShortLine;
  const bool writes_in_place = stages[0].is_ready(tile.patches[0], size, joined);
  Patch patches[kMaxOperands];
  patches[0] = writes_in_place ? tile.patches[0] : stages[0].buffer(size);
  for (int k = 1; k < operands; ++k) patches[k] = stages[k].load(tile.patches[k], size, joined);

  const TileSize calls = joined ? TileSize{size.width * size.height, 1} : size;
  for (int64_t line = 0; line < calls.height; ++line) {
    std::byte* lines[kMaxOperands];
    for (int k = 0; k < operands; ++k) {
      detail::prefetch_later_line(patches[k], calls, line);
      lines[k] = patches[k].data + line * patches[k].pitch;
    }
    kernel.loop(kernel.function.get(), lines, calls.width);
  }
  if (!writes_in_place) stages[0].store(tile.patches[0], size);
}

}  // namespace

void map_on_cpu(detail::MapJob& job, const std::array<DType, kMaxOperands>& stored, int operands,
                const detail::MapKernel& kernel) {
  const detail::WalkAxis& line = job.walk.axes[0];
  int64_t widest = 1;
  bool is_staged = line.extent < kShortLine;
  for (int k = 0; k < operands; ++k) {
    if (job.walk.data[k] == nullptr) job.walk.data[k] = job.numbers[k];
    const int64_t element = itemsize(stored[k]);
    widest = std::max({widest, element, itemsize(kernel.dtypes[k])});
    is_staged = is_staged || stored[k] != kernel.dtypes[k] || line.strides[k] != element ||
                reinterpret_cast<uintptr_t>(job.walk.data[k]) % element != 0;
  }
  const detail::WalkTiles tiles(job.walk, is_staged ? widest : 0);
  parallel_for(tiles.count(), tiles.grain(), [&](int64_t begin, int64_t end) {
    Stages stages;
    for (int k = 0; k < operands; ++k) stages[k].set_dtypes(stored[k], kernel.dtypes[k]);
    for (int64_t i = begin; i < end; ++i) run_tile(tiles[i], stages, operands, kernel);
  });
}

}  // namespace dense
}  // namespace skerry
