// A window of listed offsets. On a lattice with a margin each offset is a fixed distance between
// keys, so the search is that of a window with gaps on one axis.
#include <algorithm>
#include <utility>

#include "base/check.h"
#include "ops/conv/lattice.h"
#include "ops/conv/plan.h"
#include "tensor/operands.h"

namespace skerry::conv {

Layer listed_layer(std::string_view op, const Context& context, const Tensor& fine,
                   const Tensor& coarse, const std::vector<Dims>& offsets, const Dims& stride,
                   const Box* fine_box, const Box* coarse_box) {
  const bool is_padded = fine_box != nullptr && coarse_box != nullptr;
  const auto columns = static_cast<int>(fine.shape()[1]);
  if (columns < 2 || coarse.shape()[1] != columns) {
    fail(op,
         "both sides must have the same columns, the batch and then 1 to {} axes, got {} and {}",
         kMaxListedAxes, columns, coarse.shape()[1]);
  }
  if (offsets.empty()) fail(op, "offsets must not be empty");
  const PerColumn scale = PerColumn::checked(op, "stride", stride, columns, 1);
  const bool is_in_place = same_elements(fine, coarse) && std::ranges::max(stride) == 1;
  const Box own = is_padded ? *fine_box : Box::around(context, fine);
  const Box other =
      is_in_place ? own : (is_padded ? *coarse_box : Box::around(context, coarse)).scaled(scale);
  const Lattice lattice = Lattice::of(op, other.spread(op, offsets).joined(own));

  Dims shifts;
  for (const Dims& offset : offsets) shifts.push_back(lattice.distance(offset));
  Dims sorted = shifts;
  std::ranges::sort(sorted);
  if (const auto twice = std::ranges::adjacent_find(sorted); twice != sorted.end()) {
    fail(op, "offsets must be distinct, but {} is there twice",
         offsets[std::ranges::find(shifts, *twice) - shifts.begin()]);
  }
  const bool is_mirrored =
      shifts.size() % 2 == 1 && std::equal(shifts.begin(), shifts.end(), shifts.rbegin(),
                                           [](int64_t a, int64_t b) { return a == -b; });
  for (int64_t& shift : shifts) shift -= sorted.front();
  const auto count = static_cast<int>(shifts.size());
  const auto listed =
      std::make_shared<Listed>(Listed{offsets, stride,
                                      is_padded ? upload_in_launches(context, shifts)
                                                : Tensor::from_values(context, shifts, {count})});

  const Side in{fine,
                {},
                std::make_shared<Sites>(is_padded ? padded_on(context, lattice, fine)
                                                  : sort_on(context, lattice, fine))};
  const Side out =
      is_in_place
          ? in
          : Side{coarse,
                 {},
                 std::make_shared<Sites>(is_padded ? padded_on(context, lattice, coarse, scale)
                                                   : sort_on(context, lattice, coarse, scale))};
  // Half of such a window's pairs follow from the other half.
  const bool is_submanifold =
      is_in_place && is_mirrored && !is_padded && !has_repeats(context, *in.sites);
  const Geometry geometry{.kind = is_submanifold ? Kind::kSubmanifold : Kind::kRegular,
                          .fine = lattice.grid(),
                          .coarse = lattice.grid(),
                          .kernel = {sorted.back() - sorted.front() + 1},
                          .stride = {1},
                          .padding = {-sorted.front()},
                          .dilation = {1},
                          .volume = count,
                          .taps = listed->taps.data<int64_t>()};
  return {geometry, false, {count}, in, out, listed};
}

}  // namespace skerry::conv
