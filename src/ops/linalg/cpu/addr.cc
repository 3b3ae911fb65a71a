#include "ops/linalg/addr.h"

#include "ops/iterator/cpu/loops.h"

namespace skerry::dense {

detail::MapKernel addr_kernel(OnCpu /*on*/, DType dtype, const Scalar& beta, const Scalar& alpha) {
  return visit_wide(dtype, [&]<class T>() {
    return vector_map_kernel<T, T, T, T>(RankOneUpdate<T>(beta, alpha));
  });
}

}  // namespace skerry::dense
