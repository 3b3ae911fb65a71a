#include "ops/conv/padding.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <type_traits>

#include "base/real.h"
#include "base/visit_dtype.h"
#include "ops/primitives.h"
#include "skerry/runtime/for_range.h"
#include "tensor/operands.h"

namespace skerry::conv {
namespace {

template <class Index>
struct MakePaddedKey {
  SKERRY_HOST_DEVICE void operator()(int64_t row, const Index* coords, uint64_t* keys,
                                     int32_t* rows, int64_t* status) const {
    const Index* site = coords + row * lattice.columns;
    keys[row] = lattice.key_of([&](int column) { return site[column]; });
    if (keys[row] == kNone && site[0] != -1) lower_to(reinterpret_cast<uint64_t*>(status), row);
    rows[row] = static_cast<int32_t>(row);
  }

  Lattice lattice;
};

struct FindPadded {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const uint64_t* wanted, int32_t* rows) const {
    rows[i] = wanted[i] == kNone ? -1 : sites.find(wanted[i]);
  }

  SiteView sites;
};

template <class T>
struct Seal {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const uint64_t* keys, const int64_t* status,
                                     T* features) const {
    bool has_failed = status[0] >= 0;
    for (int64_t set = 1; set < sets; ++set) has_failed |= status[set] > capacity;
    if (has_failed || keys[i / channels] == kNone)
      features[i] = T(has_failed && !std::is_integral_v<T> ? NAN : 0.0F);
  }

  int64_t channels;
  int64_t sets;
  int64_t capacity;
};

}  // namespace

Capacity::Capacity(const Context& context, int64_t most_sites, int64_t sets)
    : sites(most_sites), status(Tensor::empty(context, {1 + sets}, DType::kInt64)) {
  fill8_async(context.stream(), status.view<int64_t>(), 0xff);
}

Box box_of(const Dims& shape, int64_t batches) {
  const auto axes = static_cast<int>(shape.size());
  Box box{axes + 1, {}, {batches - 1}};
  // Each axis keeps a bit for the sign, and one for the offsets and scales of later steps.
  const int spare = 60 - static_cast<int>(std::bit_width(static_cast<uint64_t>(batches)));
  const int64_t reach = int64_t{1} << std::clamp(spare / axes - 2, 0, 24);
  for (int axis = 0; axis < axes; ++axis) {
    box.low[axis + 1] = shape[axis] > 0 ? 0 : -reach;
    box.high[axis + 1] = (shape[axis] > 0 ? shape[axis] : reach) - 1;
  }
  return box;
}

Sites sort_padded(const Context& context, const Tensor& coords, const Lattice& lattice,
                  const Capacity& capacity) {
  const int64_t count = coords.shape()[0];
  Sites sites{{context, count}, {context, count}, static_cast<int64_t>(lattice.size[0]), true};
  visit_dtype<int32_t, int64_t>(coords.dtype(), [&]<class Index>() {
    for_range(context.stream(), {count, "make keys"}, MakePaddedKey<Index>{lattice},
              coords.view<const Index>(), sites.keys.view(), sites.rows.view(),
              capacity.status.view<int64_t>());
  });
  sort_by_key(context, sites.keys, sites.rows,
              std::bit_width(static_cast<uint64_t>(lattice.volume)));
  return sites;
}

Tensor find_padded(const Context& context, const Sites& sites, const Sites& wanted) {
  Tensor rows = Tensor::empty(context, {wanted.size()}, DType::kInt32);
  for_range(context.stream(), {rows.size(), "find batches"}, FindPadded{SiteView::of(sites)},
            wanted.keys.view(), rows.view<int32_t>());
  return rows;
}

void seal(const Context& context, const Tensor& features, const Sites& sites,
          const Capacity& capacity) {
  visit_dtype<float, double, Float16, BFloat16, int64_t, bool>(features.dtype(), [&]<class T>() {
    for_range(context.stream(), {features.size(), "seal"},
              Seal<T>{features.shape()[1], capacity.status.size(), capacity.sites},
              sites.keys.view(), capacity.status.view<const int64_t>(), features.view<T>());
  });
}

}  // namespace skerry::conv
