#include "skerry/dense/shape.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/check.h"

namespace skerry {

Tensor shape(const Tensor& x) {
  const Dims& extents = x.shape();
  if (std::ranges::any_of(extents, [](int64_t extent) { return extent > INT32_MAX; })) {
    fail("shape", "{} does not fit in int32: use shape64", extents);
  }
  return Tensor::from_values(Context(), std::vector<int32_t>(extents.begin(), extents.end()),
                             {x.ndim()});
}

Tensor shape64(const Tensor& x) { return Tensor::from_values(Context(), x.shape(), {x.ndim()}); }

}  // namespace skerry
