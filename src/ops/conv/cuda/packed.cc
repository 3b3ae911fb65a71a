// On a GPU a weight is packed once its rows are whole chunks, padded with zeros. An int8 one is
// transposed too.
#include "ops/conv/packed.h"

#include "base/math.h"
#include "ops/cuda/sizes.h"
#include "tensor/operands.h"

namespace skerry::conv {
namespace {

/// The part of `data` that is not padding, as [offsets, depth, columns].
Tensor elements_of(const Packed& packed) {
  if (packed.dtype != DType::kInt8) return packed.data.slice(2, {.stop = packed.columns()});
  return packed.data.slice(2, {.stop = packed.depth()}).transpose();
}

}  // namespace

void pack(OnCuda /*on*/, const Context& context, const Tensor& weight, Packed& packed) {
  Dims shape = (packed.dtype == DType::kInt8 ? weight.transpose() : weight).shape();
  shape[2] = round_up(shape[2], kChunkBytes / itemsize(packed.dtype));
  packed.data = Tensor::zeros(context, shape, packed.dtype);
  if (weight.size() > 0) copy_elements(context.stream(), weight, elements_of(packed));
}

void unpack(OnCuda /*on*/, const Context& context, const Packed& packed, const Tensor& weight) {
  copy_elements(context.stream(), elements_of(packed), weight);
}

}  // namespace skerry::conv
