#include "network/ops/concat.h"

#include "network/ops/stages.h"
#include "network/run/frame.h"
#include "network/run/setup.h"
#include "tensor/operands.h"

namespace skerry::nn {
namespace {

const Registration kConcat("concat", make_op<Concat>);

}  // namespace

Types Concat::result_types(const Operands& operands) const {
  RowsType whole{operands.features(0).on, 0, operands.rows(0).dtype};
  for (size_t i = 0; i < operands.size(); ++i) {
    const RowsType& part = operands.features(i);
    operands.check_on(i, whole.on);
    whole.channels += part.channels;
    if (whole.channels > kMaxNetworkChannels) return {whole};  // The graph refuses it.
    if (part.dtype != whole.dtype) whole.dtype.reset();
    whole.scales.insert(whole.scales.end(), part.scales.begin(), part.scales.end());
  }
  if (!whole.dtype) whole.scales.clear();
  return {whole};
}

Kernel Concat::prepare(const Setup& setup) const {
  const bool keeps_codes = std::get<RowsType>(setup.result).is_coded();
  std::vector<DeviceStages> copies;
  copies.reserve(setup.operands.size());
  for (size_t i = 0; i < setup.operands.size(); ++i) {
    copies.emplace_back(setup, Stages(), setup.operands.rows(i).channels,
                        Affine{keeps_codes ? Values() : setup.code_scales(i)});
  }
  return [copies](Frame& frame) {
    const Tensor whole = frame.result();
    const std::optional<conv::Overflow> overflow = frame.result_overflow();
    int64_t first = 0;
    for (size_t i = 0; i < copies.size(); ++i) {
      const Tensor& part = frame.tensor(i);
      const int64_t count = part.shape()[1];
      if (const Tensor place = whole.slice(1, {first, first + count});
          !same_elements(part, place)) {
        copies[i].map(frame.context(), rowwise::RowsView::of(part), {}, place,
                      {frame.overflow(i),
                       {},
                       overflow ? std::optional(overflow->columns(first, count)) : std::nullopt});
      }
      first += count;
    }
  };
}

}  // namespace skerry::nn
