// Rulebooks beside their references.
#pragma once

#include <vector>

#include "reference/conv.h"
#include "skerry/conv/rulebook.h"
#include "support/values.h"

namespace skerry::testing {

using Sites = std::vector<reference::Site>;

/// In random order, and with repeats if the grid is small.
inline Sites random_sites(Random& random, int64_t count, int64_t batches, const Dims& shape) {
  Sites sites(count);
  for (auto& site : sites) {
    site.push_back(random_int(random, 0, batches - 1));
    for (const int64_t size : shape) site.push_back(random_int(random, 0, size - 1));
  }
  return sites;
}

inline Dims flatten(const Sites& sites) {
  Dims flat;
  for (const auto& site : sites) flat.insert(flat.end(), site.begin(), site.end());
  return flat;
}

inline Tensor upload_sites(const Context& context, const Sites& sites, int64_t axes = 3,
                           DType dtype = DType::kInt32) {
  return upload_indices(context, flatten(sites), {std::ssize(sites), axes + 1}, dtype);
}

struct Layer {
  Layer inverse(const Context& context) const {
    return {book.inverse(context), reference::inverse(expected)};
  }

  Dims weight_shape(reference::Channels channels) const {
    Dims shape = book.kernel_size();
    shape.insert(shape.end(), {channels.in, channels.out});
    return shape;
  }

  Rulebook book;
  reference::Layer expected;
};

/// Builds layers of every kind on one set of sites.
struct Scene {
  Layer submanifold(const Dims& kernel, const Dims& dilation) const {
    return {Rulebook::submanifold(context, coords(), shape, kernel, dilation),
            reference::submanifold(sites, shape, kernel, dilation)};
  }

  Layer regular(const reference::Window& w) const {
    return {Rulebook::regular(context, coords(), shape, w.kernel, w.stride, w.padding, w.dilation),
            reference::regular(sites, shape, w)};
  }

  Layer transposed(const reference::Window& w, const Dims& extra) const {
    return {Rulebook::transposed(context, coords(), shape, w.kernel, w.stride, w.padding,
                                 w.dilation, extra),
            reference::transposed(sites, shape, w, extra)};
  }

  /// Submanifold, strided, inverse and transposed, with 3 spatial axes.
  std::vector<Layer> every_kind() const {
    const Layer strided = regular({{3, 3, 3}, {2, 2, 2}, {1, 1, 1}, {1, 1, 1}});
    return {submanifold({3, 3, 3}, {1, 1, 1}), strided, strided.inverse(context),
            transposed({{1, 2, 3}, {1, 2, 2}, {0, 0, 1}, {1, 1, 1}}, {0, 0, 1})};
  }

  Tensor coords() const { return upload_sites(context, sites, std::ssize(shape), dtype); }

  Context context;
  Sites sites;
  Dims shape;
  DType dtype = DType::kInt32;
};

}  // namespace skerry::testing
