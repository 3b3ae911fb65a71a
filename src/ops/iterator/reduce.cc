// Checks and plans a reduction, once for all reducers and devices.
#include "ops/iterator/reduce.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <optional>

#include "base/check.h"
#include "base/math.h"
#include "skerry/dense/copy.h"
#include "tensor/layout.h"
#include "tensor/operands.h"
#include "tensor/walk.h"

namespace skerry {
namespace {

using detail::ReduceJob;
using detail::WalkAxis;

/// Tiles are cut from the first axis of each kind, so a very short one gives way to the longest.
void lead_with_a_long_axis(WalkAxis* first, WalkAxis* last) {
  if (first->extent >= 8) return;
  WalkAxis* longest = std::ranges::max_element(first, last, {}, &WalkAxis::extent);
  std::rotate(first, longest, longest + 1);
}

/// `target` has the axes of `x`, with extent 1 where they are reduced.
void plan(ReduceJob& job, const Tensor& x, const dense::ReducedAxes& axes, const Tensor& target) {
  detail::Walk& walk = job.walk;
  walk.data[0] = static_cast<std::byte*>(target.mutable_raw_data());
  walk.data[1] = static_cast<std::byte*>(const_cast<void*>(x.raw_data()));
  job.outputs = target.size();
  job.terms = axes.terms;
  // An empty input's strides may be anything, and none of them is needed.
  const Tensor* input = x.size() > 0 ? &x : nullptr;
  const detail::AxisOrder order(x.shape(), {input});
  for (const bool reduced : {true, false}) {
    const int first = walk.rank;
    for (const int axis : order) {
      if (axes.mask[axis] != reduced || (reduced && input == nullptr)) continue;
      add_axis(walk, detail::axis_of(x.shape(), axis, {&target, input}), first);
    }
    if (walk.rank == first) walk.axes[walk.rank++] = {reduced ? axes.terms : 1, {}};
    if (x.device() == cpu()) lead_with_a_long_axis(walk.axes + first, walk.axes + walk.rank);
    if (reduced) job.reduced = walk.rank;
  }
}

/// Divides a block's threads. A warp runs along whichever kind of axis is innermost in memory.
void choose_lanes(ReduceJob& job, int64_t terms_per_thread) {
  const auto lanes_for = [](int64_t count, int most) {
    return static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(count, 1, most)));
  };
  const int64_t wanted = ceil_div(job.terms, terms_per_thread);
  const int for_outputs = job.terms_are_neighbours ? 1 : lanes_for(job.outputs, 32);
  const int64_t at_least = job.terms_are_neighbours ? std::min<int64_t>(job.terms, 8) : 1;
  job.term_lanes = lanes_for(std::max(wanted, at_least), ReduceJob::kThreads / for_outputs);
  job.output_lanes = lanes_for(job.outputs, ReduceJob::kThreads / job.term_lanes);
}

void reduce_on_cuda(const Context& context, std::string_view name, ReduceJob& job,
                    const detail::ReduceKernel& kernel) {
  // Constants, and not the card's size, so that every card adds in the same order.
  constexpr int64_t kEnoughBlocks = 2048;
  constexpr int64_t kFewestTerms = 32;  // For each thread: they pay for the block's own folding.
  constexpr int64_t kMostTerms = 4096;  // A longer chain of float64 sums could drift past 1e-12.

  const WalkAxis& kept = job.walk.axes[job.reduced];
  job.terms_are_neighbours =
      kept.strides[1] == 0 || std::abs(job.walk.axes[0].strides[1]) <= std::abs(kept.strides[1]);
  choose_lanes(job, kFewestTerms);
  const int64_t chain = ceil_div(job.terms, job.term_lanes);
  const int64_t to_fill = kEnoughBlocks / ceil_div(job.outputs, job.output_lanes);
  job.pieces =
      std::max({std::min(to_fill, chain / kFewestTerms), ceil_div(chain, kMostTerms), int64_t{1}});
  Buffer<std::byte> partials(
      context,
      job.pieces > 1 ? detail::checked_bytes(job.outputs * job.pieces, kernel.state_bytes) : 0);
  job.partials = partials.data();
  kernel.launch(kernel.reducer.get(), context.stream(), name, job);
  if (job.pieces == 1) return;

  job.terms = std::exchange(job.pieces, 1);
  job.merges = true;
  job.terms_are_neighbours = true;
  choose_lanes(job, 1);
  kernel.launch(kernel.reducer.get(), context.stream(), name, job);
}

}  // namespace

dense::ReducedAxes::ReducedAxes(std::string_view op, const Tensor& x,
                                const ReduceOptions& options) {
  if (options.axis) {
    for (const int64_t given : *options.axis) {
      // A tensor without axes counts as a vector here.
      const bool is_implied = x.ndim() == 0 && (given == 0 || given == -1);
      const int axis = is_implied ? 0 : checked_axis(op, given, x.ndim());
      if (mask[axis]) fail(op, "axis must name each axis at most once, got {}", *options.axis);
      mask.set(axis);
    }
  } else {
    mask.set();
  }
  for (int axis = 0; axis < x.ndim(); ++axis) terms *= mask[axis] ? x.shape()[axis] : 1;
}

Tensor detail::run_reduce(const Context& context, std::string_view name, const Tensor& x,
                          const ReduceOptions& options, const ReduceKernel& kernel, DType result) {
  const Arguments arguments(name, context);
  arguments.check_device("x", x.device());
  if (!can_cast(x.dtype(), kernel.input) && kernel.input != DType::kBool) {
    fail<TypeError>(name, "x must be {} or of a lower kind, got {}", name_of(kernel.input),
                    name_of(x.dtype()));
  }
  const dense::ReducedAxes axes(name, x, options);
  Dims kept_shape = x.shape();
  Dims shape;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (axes.mask[axis]) kept_shape[axis] = 1;
    if (!axes.mask[axis] || options.keepdims) shape.push_back(kept_shape[axis]);
  }
  if (options.out) arguments.check_out(*options.out, shape, result);

  Tensor target = Tensor::empty(context, std::move(shape), kernel.output);
  if (target.size() > 0) {
    const bool on_cpu = context.device() == cpu();
    std::optional<Tensor> converted;
    if (!on_cpu && (x.dtype() != kernel.input || !is_aligned(x))) {
      converted = astype(context, x, kernel.input);
    }
    const Tensor& input = converted ? *converted : x;
    ReduceJob job;
    plan(job, input, axes, target.size() == 1 ? target : target.reshape(kept_shape));
    const TensorOperation operation(context.stream(), name, {&input}, {&target});
    if (on_cpu) {
      dense::reduce_on_cpu(context, job, input.dtype(), kernel);
    } else {
      reduce_on_cuda(context, name, job, kernel);
    }
  }
  if (options.out) {
    copy_to(context, target, *options.out);
    return options.out->on(context.stream());
  }
  if (result != kernel.output) return astype(context, target, result);
  return target;
}

}  // namespace skerry
