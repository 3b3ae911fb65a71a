// Compiles the kernels of lists.h for every SIMD target.
#include "ops/attention/lists.h"

#include <math.h>

#include "base/real.h"
#include "ops/gather/cpu/queue.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/attention/cpu/lists.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/gather/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
#include "ops/gather/engine-inl.h"
// In this order.
#include "ops/attention/lists-inl.h"
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skerry::attention {
namespace {

template <class T, class Job>
void queue(const Context& context, const gather::Work& work, const Job& job) {
  using namespace gather;  // For the namespaces of the targets.
  queue_items(context, work, job, SKERRY_SIMD_DISPATCH(Kernel<T>::template run<Job>));
}

}  // namespace

void launch(OnCpu /*on*/, const Context& context, const gather::Work& work, ListOp op,
            const ListWalk& walk) {
  using enum ListOp;
  visit_real(work.dtype, [&]<class T>() {
    visit_list_job<kSum, kPeak, kPeakShares, kPeakSums, kLeakySums, kDots, kPeakDots, kLeakyDots>(
        op, walk, [&](const auto& job) { queue<T>(context, work, job); });
  });
}

}  // namespace skerry::attention
#endif
