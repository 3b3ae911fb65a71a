// A block takes each group that starts among its contenders. Every box that it keeps is compared
// with all later ones at once. So memory is linear, and nothing waits for the host.
#include "base/math.h"
#include "ops/boxes/suppress.h"
#include "ops/cuda/launch.cuh"

namespace skerry::boxes {
namespace {

constexpr int kThreads = 256;

/// Until it is reached, a contender's flag is 0 while it is alive.
constexpr int32_t kRemoved = -1;

__device__ void suppress_group(const Suppression& job, int64_t first) {
  const Contender* const all = job.contenders;
  const int32_t group = all[first].group;
  int64_t end = first;
  for (int64_t step = int64_t{1} << 30; step > 0; step /= 2) {
    if (end + step < job.count && all[end + step].group == group) end += step;
  }
  ++end;
  int32_t room = all[first].limit;
  for (int64_t i = first; i < end && room > 0; ++i) {
    if (job.kept[i] == kRemoved) continue;
    --room;
    for (int64_t other = i + 1 + threadIdx.x; other < end; other += kThreads) {
      if (job.kept[other] == 0 && all[i].removes(all[other].box, job.mode))
        job.kept[other] = kRemoved;
    }
    __syncthreads();
    if (threadIdx.x == 0) job.kept[i] = 1;
  }
}

__global__ void __launch_bounds__(kThreads) suppress_kernel(Suppression job) {
  const int64_t begin = int64_t{blockIdx.x} * kThreads;
  for (int64_t i = begin; i < job.count && i < begin + kThreads; ++i) {
    const int32_t group = job.contenders[i].group;
    if (group != Contender::kDropped && (i == 0 || job.contenders[i - 1].group != group))
      suppress_group(job, i);
  }
}

struct ClearRemoved {
  __device__ void operator()(int64_t i) const { kept[i] = kept[i] == 1 ? 1 : 0; }

  int32_t* kept;
};

}  // namespace

void suppress(OnCuda /*on*/, const Context& context, const Suppression& job) {
  launch_blocks(context, "nms", suppress_kernel, {ceil_div(job.count, kThreads), kThreads}, job);
  for_each_index(context, "nms", job.count, ClearRemoved{job.kept});
}

}  // namespace skerry::boxes
