// A GPU's layouts of a set of pairs. docs/cuda-kernels.md describes them.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "ops/conv/cuda/tile_view.h"
#include "ops/conv/kernels.h"
#include "ops/conv/plan.h"

namespace skerry::conv {

inline constexpr std::string_view kPlanOp = "Rulebook";

/// Pairs by tile of target rows, then by step. A tile's steps ascend by offset, and an offset has
/// several where a target has several sources there.
struct MaskTiles {
  Buffer<int32_t> targets;      ///< By slot, sorted by the offsets that they use.
  Buffer<int32_t> first_steps;  ///< Of each tile, and then their number.
  Buffer<Step> steps;
  Buffer<int32_t> sources;  ///< [steps, kSlotsPerTile]: a row, or -1.
};

/// Both of these wait for the stream, unless the sites are padded.
Pairs list_pairs(const Context& context, const Layer& layer);
MaskTiles tile_pairs(const Context& context, const Layer& layer, const Pairs& pairs,
                     Direction direction);

/// Everything is built at once, since its sizes cannot be learnt later without a wait.
class CudaPlan final : public Plan {
 public:
  CudaPlan(const Context& context, Layer layer);

  /// From pairs that were found in another way. It only goes forward.
  CudaPlan(const Context& context, Layer layer, Pairs lists);

  static const CudaPlan& of(const Plan& plan) { return static_cast<const CudaPlan&>(plan); }

  /// Their targets are the outputs going forward, and the inputs going backward.
  TileView tiles(Direction direction) const;

  const Pairs& lists() const { return lists_; }

  Pairs pairs(const Context& context) const override;
  int64_t multiplied_pairs(const Context& context) const override;

 private:
  Pairs lists_;
  MaskTiles forward_;
  std::optional<MaskTiles> backward_;  // Absent if they are the forward ones, mirrored.
};

}  // namespace skerry::conv
