#include "network/run/frame.h"

#include <algorithm>

#include "base/check.h"
#include "ops/maps/pairing.h"

namespace skerry::nn {

const conv::Plan& Frame::pairs(size_t operand) const {
  const maps::Pairing* const cells = cell_pairs(operand);
  return cells != nullptr ? cells->plan(context()) : *std::get<Pairs>(value(operand));
}

const maps::Pairing* Frame::cell_pairs(size_t operand) const {
  const auto* found = std::get_if<CellPairs>(&value(operand));
  return found != nullptr ? found->get() : nullptr;
}

void Frame::allow_wait(std::string_view what) const {
  if (capacity() != nullptr) fail(where(), "{}, which needs a wait, so it cannot be queued", what);
}

conv::Box padded_box(const Frame& frame, const Dims& shape, int64_t batch_size, DType dtype) {
  if (dtype == DType::kInt32 && std::ranges::max(shape) - 1 > INT32_MAX)
    fail<TypeError>(frame.where(), "coords must be int64 for shape {}, got int32", shape);
  const conv::Box box = conv::box_of(shape, batch_size);
  conv::Lattice::of(frame.where(), box);
  return box;
}

}  // namespace skerry::nn
