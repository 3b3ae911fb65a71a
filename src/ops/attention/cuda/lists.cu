// Compiles the kernels of lists.h for a GPU.
#include "base/real.h"
#include "ops/attention/lists.h"
#include "ops/gather/cuda/lanes.cuh"
#include "ops/gather/engine-inl.h"
// In this order.
#include "ops/attention/lists-inl.h"

namespace skerry::attention {

void launch(OnCuda /*on*/, const Context& context, const gather::Work& work, ListOp op,
            const ListWalk& walk) {
  visit_real(work.dtype, [&]<class T>() {
    visit_list_job<ListOp::kPeak, ListOp::kPeakShares, ListOp::kPeakSums, ListOp::kLeakySums,
                   ListOp::kPeakDots, ListOp::kLeakyDots>(
        op, walk, [&](const auto& job) { gather::on_gpu::queue_items<T>(context, work, job); });
  });
}

}  // namespace skerry::attention
