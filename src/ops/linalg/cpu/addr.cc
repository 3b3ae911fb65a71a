#include "ops/linalg/addr.h"

#include "ops/iterator/cpu/loops.h"

namespace skerry::dense {
namespace {

/// A row of the matrix has one x, and a column one y.
template <class T, bool kIsRow>
void update_line(const void* function, std::byte* const* operands, int64_t count) {
  const auto update = detail::restore_function<RankOneUpdate<T>>(function);
  const auto at = [&](int k) { return reinterpret_cast<T*>(operands[k]); };
  const T one = *at(kIsRow ? 2 : 3);
  detail::map_arrays(
      [=](T m, T each) { return kIsRow ? update(m, one, each) : update(m, each, one); }, count,
      at(0), at(1), at(kIsRow ? 3 : 2));
}

}  // namespace

detail::MapKernel addr_kernel(OnCpu /*on*/, DType dtype, const Scalar& beta, const Scalar& alpha) {
  return visit_wide(dtype, [&]<class T>() {
    detail::MapKernel kernel = vector_map_kernel<T, T, T, T>(RankOneUpdate<T>(beta, alpha));
    kernel.outer_loops = {in_vectors<&update_line<T, true>, T>(),
                          in_vectors<&update_line<T, false>, T>()};
    return kernel;
  });
}

}  // namespace skerry::dense
