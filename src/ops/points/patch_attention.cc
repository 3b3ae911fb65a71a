// One source for both platforms.
#include "ops/points/patch_attention.h"

#include <algorithm>
#include <cmath>

#include "base/real.h"
#include "ops/rowwise/move_rows.h"
#include "skerry/attention/sparse_attention.h"
#include "skerry/dense/copy.h"
#include "skerry/runtime/for_range.h"
#include "tensor/operands.h"

namespace skerry::points {
namespace {

/// Each call does one pair of channels in every head.
template <class T>
struct RotatePairs {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const int64_t* coords,
                                     const float* frequencies) const {
    const int64_t row = i / (3 * pairs);
    const int64_t axis = i / pairs % 3;
    const float angle = static_cast<float>(coords[4 * row + 1 + axis]) * frequencies[i % pairs];
    const SumType<T> cos = std::cos(angle);
    const SumType<T> sin = std::sin(angle);
    T* own = values + row * stride + 2 * axis * pairs + i % pairs;
    for (int64_t head = 0; head < heads; ++head, own += 6 * pairs) {
      const SumType<T> u = own[0];
      const SumType<T> v = own[pairs];
      own[0] = T(u * cos - v * sin);
      own[pairs] = T(v * cos + u * sin);
    }
  }

  T* values;
  int64_t stride;
  int64_t heads;
  int64_t pairs;
};

/// By `sparse_attention`, on rows that are gathered into the curve's order.
void attend_in_ranges(const Context& context, const PatchAttention& job,
                      std::span<const Patch> patches) {
  const int64_t count = job.qkv.shape()[0];
  Dims ranges(2 * count);
  for (const Patch& patch : patches) {
    const int64_t queries = patch.query_end - patch.first_query;
    std::fill_n(ranges.begin() + patch.first_query, queries, patch.first_key);
    std::fill_n(ranges.begin() + count + patch.first_query, queries, patch.key_end);
  }
  const Tensor both = Tensor::from_values(context, ranges, {2, count});
  const Pattern pattern =
      Pattern::from_ranges(context, both.select(0, 0), both.select(0, 1), count);
  const int64_t channels = job.out.shape()[1];
  const Tensor sorted = rowwise::taken_rows(context, job.qkv, job.order.view<const int32_t>())
                            .reshape({1, count, 3, job.heads, channels / job.heads});
  const auto part = [&](int64_t number) { return sorted.select(2, number).permute({0, 2, 1, 3}); };
  const Tensor out =
      sparse_attention(context, part(0), part(1), part(2), pattern, {.scale = job.scale}).output;
  rowwise::scatter_rows(context,
                        packed(context, out.permute({0, 2, 1, 3})).reshape({count, channels}),
                        job.order.data<int32_t>(), job.out);
}

}  // namespace

std::vector<Patch> cut_patches(const Context& context, const Tensor& coords, int64_t size,
                               bool shrinks) {
  const Dims items = astype(context, coords.select(1, 0), DType::kInt64).to_vector<int64_t>();
  Dims starts;
  for (auto item = items.begin(); item != items.end();) {
    starts.push_back(item - items.begin());
    item = std::upper_bound(item, items.end(), *item);
    if (shrinks) size = std::min(size, item - items.begin() - starts.back());
  }
  starts.push_back(std::ssize(items));
  std::vector<Patch> patches;
  for (size_t item = 0; item + 1 < starts.size(); ++item) {
    for (int64_t first = starts[item]; first < starts[item + 1]; first += size) {
      const int64_t end = std::min(first + size, starts[item + 1]);
      patches.push_back({std::max(end - size, starts[item]), end, first, end});
    }
  }
  return patches;
}

void attend_along_curve(const Context& context, const PatchAttention& job,
                        std::span<const Patch> patches) {
  if (context.device() != cpu() || job.qkv.dtype() == DType::kFloat64)
    return attend_in_ranges(context, job, patches);
  const int64_t channels = job.out.shape()[1];
  const int64_t width = channels / job.heads;
  const auto heads_of = [&](const Tensor& rows, int64_t part) {
    const Tensor own = rows.slice(1, {part * channels, (part + 1) * channels});
    return attention::Vectors{const_cast<void*>(own.raw_data()), 0, width, own.strides()[0]};
  };
  const attention::Attention problem{.dtype = job.qkv.dtype(),
                                     .slices = {.heads = job.heads},
                                     .group = 1,
                                     .key_width = width,
                                     .value_width = width,
                                     .q = heads_of(job.qkv, 0),
                                     .k = heads_of(job.qkv, 1),
                                     .v = heads_of(job.qkv, 2),
                                     .scale = job.scale,
                                     .out = heads_of(job.out, 0)};
  attention::attend_in_patches(context, {.problem = problem,
                                         .rows = job.out.shape()[0],
                                         .patches = {patches.begin(), patches.end()},
                                         .order = job.order.data<int32_t>(),
                                         .may_round = job.may_round});
}

void rotate_heads(const Context& context, const Tensor& x, const Tensor& coords, int64_t heads,
                  const Tensor& frequencies, const Tensor& out) {
  if (!same_elements(x, out)) copy_to(context, x, out);
  const Tensor places = astype(context, coords, DType::kInt64);
  const int64_t pairs = frequencies.size();
  visit_real(out.dtype(), [&]<class T>() {
    for_range(context.stream(), {out.shape()[0] * 3 * pairs, "rotate heads", 1024},
              RotatePairs<T>{out.mutable_data<T>(), out.strides()[0], heads, pairs},
              places.view<const int64_t>(), frequencies.view<const float>());
  });
}

}  // namespace skerry::points
