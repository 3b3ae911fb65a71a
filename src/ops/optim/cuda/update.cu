// Compiles the optimisers' kernels for a GPU.
#include "ops/gather/cuda/lanes.cuh"
#include "ops/optim/jobs.h"

// These need the lanes.
#include "ops/optim/update-inl.h"
#include "ops/optim/update_lamb-inl.h"

namespace skerry::optim {

void launch(OnCuda /*on*/, const Context& context, const gather::Work& work, const Job& job) {
  visit_job(job, work.dtype, [&]<class Sum>(const auto& kind) {
    gather::on_gpu::queue_items<Sum>(context, work, kind);
  });
}

}  // namespace skerry::optim
