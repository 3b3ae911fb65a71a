// What addr does with single elements, on both platforms.
#pragma once

#include "ops/iterator/convert.h"
#include "ops/iterator/elements.h"
#include "ops/platform.h"
#include "skerry/dense/operand.h"
#include "skerry/iterator/map_kernel.h"

namespace skerry::dense {

detail::MapKernel addr_kernel(OnCpu, DType dtype, const Scalar& beta, const Scalar& alpha);
detail::MapKernel addr_kernel(OnCuda, DType dtype, const Scalar& beta, const Scalar& alpha);

template <class T>
struct RankOneUpdate {
  RankOneUpdate(const Scalar& given_beta, const Scalar& given_alpha) {
    store_scalar(given_beta, kElementType<T>, &beta);
    store_scalar(given_alpha, kElementType<T>, &alpha);
  }

  SKERRY_HOST_DEVICE T operator()(T m, T x, T y) const {
    using Sum = Wrapping<T>;
    return convert<T>(Sum(beta) * Sum(m) + Sum(alpha) * Sum(x) * Sum(y));
  }

  T beta{};
  T alpha{};
};

}  // namespace skerry::dense
