// The softmax over each row's entries, and its gradient. A team of lanes takes a row, except that
// a long row waits until the whole block is free for it.
#include "base/visit_dtype.h"
#include "ops/attention/cuda/batch.cuh"
#include "ops/attention/cuda/sums.cuh"
#include "ops/cuda/launch.cuh"

namespace skerry::attention {
namespace gpu {
namespace {

constexpr int kThreads = 128;

/// A row is long if a lane of its team would get more entries than this.
constexpr int kMostPerLane = 64;

/// Teams are sized for so many entries a lane, in a row of average length.
constexpr int kUsualPerLane = 4;

struct SoftmaxJob {
  Softmax softmax;
  EntryOrder order;
  int lanes;
};

/// Like a `Team`.
struct WholeBlock {
  template <class Sum, class Combine>
  __device__ __forceinline__ Sum reduce(Sum value, Combine combine) const {
    Sum* by_warp = cuda::dynamic_shared<Sum>();
    value = Team(kWarpSize).reduce(value, combine);
    if (rank % kWarpSize == 0) by_warp[rank / kWarpSize] = value;
    __syncthreads();
    value = by_warp[0];
    for (int warp = 1; warp < size / kWarpSize; ++warp) value = combine(value, by_warp[warp]);
    __syncthreads();
    return value;
  }

  int size = kThreads;
  int rank = static_cast<int>(threadIdx.x);
};

template <class Sum>
class Row {
 public:
  /// Rows count through all slices. Those past the last have no entries.
  __device__ Row(const SoftmaxJob& job, int64_t index)
      : softmax_(job.softmax),
        order_(job.order),
        slice_(Slice::at(softmax_.slices, index / order_.rows)),
        member_(slice_.member(softmax_.slices)) {
    if (index >= softmax_.slices.count() * order_.rows) return;
    const int64_t* starts = order_.row_starts + member_ * order_.rows + index % order_.rows;
    first_ = starts[0];
    end_ = starts[1];
  }

  __device__ int64_t size() const { return end_ - first_; }

  /// An entry stays with one thread throughout, so `out` may be `values`.
  template <class Workers>
  __device__ __forceinline__ void process(const Workers& workers) const {
    const auto for_each = [&](auto use) {
      for (int64_t position = first_ + workers.rank; position < end_; position += workers.size) {
        use(order_.entry_at(member_, position));
      }
    };
    const auto add = [](Sum a, Sum b) { return a + b; };
    const Sum* values = slice_.start_of<const Sum>(softmax_.values);
    Sum* out = slice_.start_of<Sum>(softmax_.out);
    Sum total = 0;
    if (softmax_.grad) {
      const Sum* grad = slice_.start_of<const Sum>(softmax_.grad);
      for_each([&](int64_t e) { total += values[e] == 0 ? 0 : values[e] * grad[e]; });
      total = workers.reduce(total, add);
      for_each([&](int64_t e) { out[e] = values[e] == 0 ? 0 : values[e] * (grad[e] - total); });
      return;
    }
    Sum greatest = kLowestScore<Sum>;
    for_each([&](int64_t e) { greatest = fmax(greatest, values[e]); });
    greatest = workers.reduce(greatest, [](Sum a, Sum b) { return fmax(a, b); });
    for_each([&](int64_t e) { total += exp(values[e] - greatest); });
    total = workers.reduce(total, add);
    for_each([&](int64_t e) {
      out[e] = values[e] == kNoScore<Sum> ? 0 : exp(values[e] - greatest) / total;
    });
  }

 private:
  const Softmax& softmax_;
  const EntryOrder& order_;
  Slice slice_;
  int32_t member_;
  int64_t first_ = 0;
  int64_t end_ = 0;
};

template <class Sum>
__global__ void __launch_bounds__(kThreads, 6)
    softmax_kernel(const __grid_constant__ SoftmaxJob job) {
  const auto is_long = [&](const Row<Sum>& row) { return row.size() > kMostPerLane * job.lanes; };
  const Team team(job.lanes);
  const Row<Sum> own(job, team.index());
  if (own.size() > 0 && !is_long(own)) own.process(team);
  if (__syncthreads_or(is_long(own)) == 0) return;
  const int teams = kThreads / job.lanes;
  for (int i = 0; i < teams; ++i) {
    const Row<Sum> row(job, int64_t{blockIdx.x} * teams + i);
    if (is_long(row)) row.process(WholeBlock{});
  }
}

}  // namespace
}  // namespace gpu

void softmax_rows(OnCuda /*on*/, const Context& context, const Plan& plan, const Softmax& softmax) {
  constexpr std::string_view kOp = "sparse_softmax";
  gpu::check_slices(kOp, softmax.slices);
  const int lanes = gpu::team_size(ceil_div(plan.nnz, plan.rows * gpu::kUsualPerLane));
  const int64_t blocks = ceil_div(softmax.slices.count() * plan.rows, gpu::kThreads / lanes);
  visit_dtype<float, double>(softmax.dtype, [&]<class Sum>() {
    launch_blocks(context, kOp, gpu::softmax_kernel<Sum>,
                  {blocks, gpu::kThreads, sizeof(Sum) * gpu::kThreads / kWarpSize},
                  gpu::SoftmaxJob{softmax, plan.order(context), lanes});
  });
}

}  // namespace skerry::attention
