// The 32-bit fill, which CUDA's runtime API lacks.
#include <cstdint>

#include "runtime/cuda/stream.h"
#include "skerry/runtime/for_range.h"

namespace skerry::detail {
namespace {

struct SetWord {
  SKERRY_HOST_DEVICE void operator()(int64_t i, uint32_t* words, uint32_t value) const {
    words[i] = value;
  }
};

}  // namespace

void launch_fill32(const Stream& stream, uint32_t* destination, int64_t words, uint32_t value) {
  run_on_cuda(stream, {words, "fill32"}, SetWord{}, destination, value);
}

}  // namespace skerry::detail
