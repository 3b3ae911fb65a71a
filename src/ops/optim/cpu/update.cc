// Compiles the optimisers' kernels for every SIMD target.
#include <math.h>

#include "ops/gather/cpu/queue.h"
#include "ops/optim/jobs.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/optim/cpu/update.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/gather/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
#include "ops/optim/update-inl.h"
#include "ops/optim/update_lamb-inl.h"
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skerry::optim {

void launch(OnCpu /*on*/, const Context& context, const gather::Work& work, const Job& job) {
  using namespace gather;  // For the namespaces of the targets.
  visit_job(job, work.dtype, [&]<class Sum, class Kind>(const Kind& kind) {
    queue_items(context, work, kind, SKERRY_SIMD_DISPATCH(Kernel<Sum>::template run<Kind>));
  });
}

}  // namespace skerry::optim
#endif
