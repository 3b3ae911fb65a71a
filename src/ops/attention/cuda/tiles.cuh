// The tile engine, for float16 and bfloat16. It runs before the gather engine, which takes over
// whatever it leaves.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/attention/cuda/jobs.cuh"
#include "skerry/runtime/buffer.h"

namespace skerry::attention::gpu {

/// A `Handover` and its memory. It is empty if the engine does not take the call.
struct TileResults {
  Handover handover = {};
  Buffer<uint8_t> flags = {};
  Buffer<std::byte> records = {};
  Buffer<uint8_t> part_flags = {};
  Buffer<std::byte> parts = {};
};

TileResults sum_tiles(const Context& context, const Route& route, const ForwardOperands& operands);
TileResults sum_tiles(const Context& context, const Route& route, const BackwardOperands& operands,
                      Lines lines);

}  // namespace skerry::attention::gpu
