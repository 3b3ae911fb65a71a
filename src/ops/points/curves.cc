// One source for both platforms.
#include "ops/points/curves.h"

#include <algorithm>
#include <bit>

#include "base/check.h"
#include "base/visit_dtype.h"
#include "ops/conv/lattice.h"
#include "ops/conv/plan.h"
#include "ops/primitives.h"
#include "skerry/runtime/for_range.h"
#include "tensor/operands.h"

namespace skerry {
namespace {

constexpr int kCodeBits = 63;

template <class Index>
struct EncodeCell {
  /// Two zeros after each of 21 bits.
  SKERRY_HOST_DEVICE static uint64_t spread(uint64_t bits) {
    bits = (bits | bits << 32) & 0x1f00000000ffff;
    bits = (bits | bits << 16) & 0x1f0000ff0000ff;
    bits = (bits | bits << 8) & 0x100f00f00f00f00f;
    bits = (bits | bits << 4) & 0x10c30c30c30c30c3;
    return (bits | bits << 2) & 0x1249249249249249;
  }

  SKERRY_HOST_DEVICE void operator()(int64_t row, const Index* coords, uint64_t* codes) const {
    const Index* site = coords + (row + 1) * columns - 3;
    const int swap = curve == Curve::kZTransposed || curve == Curve::kHilbertTransposed ? 1 : 0;
    uint64_t cell[3] = {uint64_t(site[swap]), uint64_t(site[1 - swap]), uint64_t(site[2])};
    const bool is_hilbert = curve >= Curve::kHilbert;
    // Skilling's transform, which leaves the Gray code of the place along the curve.
    for (int bit = depth - 1; bit > 0 && is_hilbert; --bit) {
      const uint64_t lower = (uint64_t{1} << bit) - 1;
      for (uint64_t& own : cell) {
        const uint64_t is_set = 0 - (own >> bit & 1);
        const uint64_t exchanged = (cell[0] ^ own) & lower & ~is_set;
        cell[0] ^= (lower & is_set) | exchanged;
        own ^= exchanged;
      }
    }
    uint64_t code = spread(cell[0]) << 2 | spread(cell[1]) << 1 | spread(cell[2]);
    for (int shift = 1; shift < 64 && is_hilbert; shift *= 2) code ^= code >> shift;
    codes[row] = code | (columns > 3 ? uint64_t(site[-1]) << 3 * depth : 0);
  }

  Curve curve;
  int depth;
  int64_t columns;
};

struct NumberCell {
  SKERRY_HOST_DEVICE void operator()(int64_t row, int32_t* rows) const {
    rows[row] = static_cast<int32_t>(row);
  }
};

int64_t bits_in(__int128_t value) {
  return std::bit_width(static_cast<uint64_t>(std::max<__int128_t>(value, 0)));
}

__int128_t highest_cell(const conv::Box& box) {
  return *std::max_element(box.high + box.columns - 3, box.high + box.columns);
}

/// Returns how many bits the codes have.
int encode_cells(std::string_view op, const Context& context, const Tensor& coords, Curve curve,
                 std::optional<int64_t> given, BufferView<uint64_t> codes) {
  const int64_t columns = coords.shape()[1];
  const conv::Box box = conv::Box::around(context, coords);
  if (const __int128_t low = *std::min_element(box.low, box.low + columns); low < 0)
    fail<IndexError>(op, "coords must not be negative, got {}", static_cast<int64_t>(low));
  const int64_t depth = given.value_or(bits_in(highest_cell(box) + 1));
  const int64_t batch_bits = columns > 3 ? bits_in(box.high[0]) : 0;
  if (depth < 0 || depth > (kCodeBits - batch_bits) / 3) {
    fail(op, "depth must be from 0 to {}, so that a code fits int64, got {}",
         (kCodeBits - batch_bits) / 3, depth);
  }
  if (bits_in(highest_cell(box)) > depth) {
    fail<IndexError>(op, "coords has {}, which is outside a cube of depth {}",
                     static_cast<int64_t>(highest_cell(box)), depth);
  }
  visit_dtype<int32_t, int64_t>(coords.dtype(), [&]<class Index>() {
    for_range(context.stream(), {codes.size(), op, kIndexGrain},
              EncodeCell<Index>{curve, static_cast<int>(depth), columns},
              coords.view<const Index>(), codes);
  });
  return static_cast<int>(3 * depth + batch_bits);
}

}  // namespace

int64_t points::curve_depth(const Context& context, const Tensor& coords) {
  return bits_in(highest_cell(conv::Box::around(context, coords)) + 1);
}

Tensor points::curve_order(std::string_view op, const Context& context, const Tensor& coords,
                           Curve curve, int64_t depth) {
  const int64_t count = coords.shape()[0];
  Buffer<uint64_t> codes(context, count);
  const int bits = encode_cells(op, context, coords, curve, depth, codes.view());
  Buffer<int32_t> rows(context, count);
  for_range(context.stream(), {count, op}, NumberCell{}, rows.view());
  sort_by_key(context, codes, rows, bits);
  Tensor order = Tensor::empty(context, {count, 1}, DType::kInt32);
  copy_async(context.stream(), rows.const_view(), order.view<int32_t>());
  return order;
}

Tensor serialize(const Context& caller, const Tensor& coords, Curve curve,
                 std::optional<int64_t> depth) {
  constexpr std::string_view kOp = "serialize";
  Arguments(kOp, caller).check("coords", coords, 2);
  check_dtype<int32_t, int64_t>(kOp, "coords", coords.dtype());
  if (coords.shape()[1] != 3 && coords.shape()[1] != 4)
    fail(kOp, "coords must have 3 columns, or 4 with the batch, got shape {}", coords.shape());
  const Context context = conv::building_context(caller);
  Tensor codes = Tensor::empty(context, {coords.shape()[0]}, DType::kInt64);
  Buffer<uint64_t> own(context, codes.size());
  encode_cells(kOp, context, packed(context, coords), curve, depth, own.view());
  copy_async(
      context.stream(), own.const_view(),
      BufferView(static_cast<uint64_t*>(codes.mutable_raw_data()), own.size(), context.device()));
  return codes;
}

}  // namespace skerry
