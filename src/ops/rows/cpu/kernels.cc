// Compiles the row kernels for every SIMD target.
#include <math.h>

#include <variant>

#include "base/real.h"
#include "ops/gather/cpu/queue.h"
#include "ops/rows/jobs.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/rows/cpu/kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/gather/cpu/lanes-inl.h"
#include "simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::gather::HWY_NAMESPACE {

template <class Vector>
HWY_NOINLINE Vector softplus(Vector s) {
  const hn::DFromV<Vector> d;
  const Vector tail = hn::Log1p(d, simd::exp(hn::Neg(hn::Abs(s))));
  return simd::maximum(s, hn::Zero(d)) + tail;
}

template <class Vector>
HWY_NOINLINE Vector sigmoid(Vector s) {
  const hn::DFromV<Vector> d;
  const Vector one = hn::Set(d, 1);
  const Vector odds = simd::exp(hn::Neg(hn::Abs(s)));
  return hn::IfThenElse(hn::Lt(s, hn::Zero(d)), odds, one) / (one + odds);
}

}  // namespace skerry::gather::HWY_NAMESPACE

#include "ops/gather/engine-inl.h"
#include "ops/rows/sums-inl.h"
// In this order.
#include "ops/rows/hsigmoid-inl.h"
#include "ops/rows/search-inl.h"
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skerry::rows {
namespace {

template <class T, class Kind>
void queue(const Context& context, const Work& work, const Kind& job) {
  using namespace gather;  // For the namespaces of the targets.
  queue_items(context, work, job, SKERRY_SIMD_DISPATCH(Kernel<T>::template run<Kind>));
}

}  // namespace

void launch(OnCpu /*on*/, const Context& context, const Work& work, const Job& job) {
  visit_real(work.dtype, [&]<class T>() {
    std::visit([&](const auto& kind) { queue<T>(context, work, kind); }, job);
  });
}

}  // namespace skerry::rows
#endif
