#include "nn/padding.h"

#include <algorithm>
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
    const Index* site = coords + row * lattice.columns;
    keys[row] = lattice.key_of([&](int column) { return site[column]; });
    if (keys[row] == kNone && site[0] != -1) lower_to(reinterpret_cast<uint64_t*>(status), row);
    rows[row] = static_cast<int32_t>(row);
  }

  conv::Lattice lattice;
};

struct FindPadded {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const uint64_t* wanted, int32_t* rows) const {
    const int32_t row = wanted[i] == kNone ? -1 : sites.find(wanted[i]);
    rows[i] = row < 0 ? absent : row;
  }

  conv::SiteView sites;
  int32_t absent;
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

conv::Box box_of(const Dims& shape, int64_t batches) {
  const auto axes = static_cast<int>(shape.size());
  conv::Box box{axes + 1, {}, {batches - 1}};
  // Each axis keeps a bit for the sign, and one for the offsets and scales of later steps.
  const int spare = 60 - static_cast<int>(std::bit_width(static_cast<uint64_t>(batches)));
  const int64_t reach = int64_t{1} << std::clamp(spare / axes - 2, 0, 24);
  for (int axis = 0; axis < axes; ++axis) {
    box.low[axis + 1] = shape[axis] > 0 ? 0 : -reach;
    box.high[axis + 1] = (shape[axis] > 0 ? shape[axis] : reach) - 1;
  }
  return box;
}

conv::Sites sort_padded(const Context& context, const Tensor& coords, const conv::Lattice& lattice,
                        const Capacity& capacity) {
  const int64_t count = coords.shape()[0];
  conv::Sites sites{
      {context, count}, {context, count}, static_cast<int64_t>(lattice.size[0]), true};
  fill8_async(context.stream(), capacity.status.view<int64_t>(), 0xff);
  visit_dtype<int32_t, int64_t>(coords.dtype(), [&]<class Index>() {
    for_range(context.stream(), {count, "make keys"}, MakePaddedKey<Index>{lattice},
              coords.view<const Index>(), sites.keys.view(), sites.rows.view(),
              capacity.status.view<int64_t>());
  });
  sort_by_key(context, sites.keys, sites.rows,
              std::bit_width(static_cast<uint64_t>(lattice.volume)));
  return sites;
}

Tensor find_padded(const Context& context, const conv::Sites& sites, const conv::Sites& wanted,
                   int32_t absent) {
  Tensor rows = Tensor::empty(context, {wanted.size()}, DType::kInt32);
  for_range(context.stream(), {rows.size(), "find batches"},
            FindPadded{conv::SiteView::of(sites), absent}, wanted.keys.view(),
            rows.view<int32_t>());
  return rows;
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
