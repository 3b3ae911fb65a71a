#include "ops/linalg/addr.h"

namespace skerry::dense {

detail::MapKernel addr_kernel(OnCuda /*on*/, DType dtype, const Scalar& beta, const Scalar& alpha) {
  return visit_stored(dtype, [&]<class T>() {
    return detail::cuda_map_kernel<T, T, T, T>(RankOneUpdate<Wide<T>>(beta, alpha));
  });
}

}  // namespace skerry::dense
