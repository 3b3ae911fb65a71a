// Compiles the row kernels for a GPU.
#include <variant>

#include "base/real.h"
#include "ops/gather/cuda/lanes.cuh"
#include "ops/rows/jobs.h"

namespace skerry::gather::on_gpu {

template <class T>
SKERRY_LANES_INLINE Share<T> softplus(Share<T> s) {
  return Share<T>::with(
      [&](int e) { return ::fmax(s.at[e], Wide<T>{0}) + ::log1p(::exp(-::fabs(s.at[e]))); });
}

template <class T>
SKERRY_LANES_INLINE Share<T> sigmoid(Share<T> s) {
  return Share<T>::with([&](int e) {
    const Wide<T> odds = ::exp(-::fabs(s.at[e]));
    return (s.at[e] < 0 ? odds : 1) / (1 + odds);
  });
}

}  // namespace skerry::gather::on_gpu

#include "ops/gather/engine-inl.h"
#include "ops/rows/sums-inl.h"
// In this order.
#include "ops/rows/hsigmoid-inl.h"
#include "ops/rows/search-inl.h"

namespace skerry::rows {

void launch(OnCuda /*on*/, const Context& context, const Work& work, const Job& job) {
  visit_real(work.dtype, [&]<class T>() {
    std::visit([&](const auto& kind) { gather::on_gpu::queue_items<T>(context, work, kind); }, job);
  });
}

}  // namespace skerry::rows
