#include "nn/padding.h"

#include <bit>
#include <cmath>

#include "base/real.h"
#include "base/visit_dtype.h"
#include "ops/primitives.h"
#include "skerry/runtime/for_range.h"
#include "tensor/operands.h"

namespace skerry::nn {
namespace {

template <class Index>
struct MakePaddedKey {
  SKERRY_HOST_DEVICE void operator()(int64_t row, const Index* coords, uint64_t* keys,
                                     int32_t* rows, int64_t* status) const {
    const Index* site = coords + row * (grid.ndim + 1);
    bool is_inside = site[0] >= 0 && site[0] < batches;
    for (int axis = 0; axis < grid.ndim; ++axis)
      is_inside &= site[axis + 1] >= 0 && site[axis + 1] < grid.size[axis];
    if (!is_inside && site[0] != -1) lower_to(reinterpret_cast<uint64_t*>(status), row);
    keys[row] = is_inside ? grid.key_of(site) : kNone;
    rows[row] = static_cast<int32_t>(row);
  }

  conv::Grid grid;
  int64_t batches;
};

template <class T>
struct Seal {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const uint64_t* keys, const int64_t* status,
                                     T* features) const {
    bool has_failed = status[0] >= 0;
    for (int64_t set = 1; set < sets; ++set) has_failed |= status[set] > capacity;
    if (has_failed || keys[i / channels] == kNone) features[i] = T(has_failed ? NAN : 0.0F);
  }

  int64_t channels;
  int64_t sets;
  int64_t capacity;
};

}  // namespace

conv::Sites sort_padded(const Context& context, const Tensor& coords, const conv::Grid& grid,
                        int64_t batches, const Capacity& capacity) {
  const int64_t count = coords.shape()[0];
  conv::Sites sites{{context, count}, {context, count}, batches, true};
  fill8_async(context.stream(), capacity.status.view<int64_t>(), 0xff);
  visit_dtype<int32_t, int64_t>(coords.dtype(), [&]<class Index>() {
    for_range(context.stream(), {count, "make keys"}, MakePaddedKey<Index>{grid, batches},
              coords.view<const Index>(), sites.keys.view(), sites.rows.view(),
              capacity.status.view<int64_t>());
  });
  sort_by_key(context, sites.keys, sites.rows,
              std::bit_width(static_cast<uint64_t>(batches * grid.volume)));
  return sites;
}

void seal(const Context& context, const Tensor& features, const conv::Sites& sites,
          const Capacity& capacity) {
  visit_real(features.dtype(), [&]<class T>() {
    for_range(context.stream(), {features.size(), "seal"},
              Seal<T>{features.shape()[1], capacity.status.size(), capacity.sites},
              sites.keys.view(), capacity.status.view<const int64_t>(), features.view<T>());
  });
}

}  // namespace skerry::nn
