// One source for both platforms.
#include "ops/rows/bags.h"

#include "base/math.h"
#include "ops/primitives.h"
#include "ops/rows/groups.h"
#include "ops/rows/operands.h"
#include "skerry/dense/copy.h"
#include "skerry/runtime/for_range.h"

namespace skerry::rows {
namespace {

struct EvenStarts {
  SKERRY_HOST_DEVICE void operator()(int64_t bag, int64_t length, int32_t* starts) const {
    starts[bag] = static_cast<int32_t>(bag * length);
  }
};

struct ReadOffset {
  SKERRY_HOST_DEVICE void operator()(int64_t bag, int32_t* starts, uint64_t* first_bad) const {
    const int64_t start = bag < given ? offsets[bag] : entries;
    const bool follows = bag == 0 ? start == 0 : start >= offsets[bag - 1];
    if (!follows || start > entries || (bag == bags && start != entries)) lower_to(first_bad, bag);
    starts[bag] = static_cast<int32_t>(start);
  }

  Indices offsets;
  int64_t given;
  int64_t bags;
  int64_t entries;
};

struct CountMembers {
  SKERRY_HOST_DEVICE void operator()(int64_t bag, const int32_t* starts, int32_t* counts) const {
    int32_t count = 0;
    for (int64_t k = starts[bag]; k < starts[bag + 1]; ++k) count += ids[k] != padding ? 1 : 0;
    counts[bag] = count;
  }

  Indices ids;
  int64_t padding;
};

/// Each call takes a run of entries, which share one search.
struct FindOwners {
  SKERRY_HOST_DEVICE void operator()(int64_t i, int32_t* owners) const {
    const int64_t end = std::min((i + 1) * run, entries);
    for (int64_t k = i * run, bag = bags.find(k); k < end; ++bag) {
      const int64_t stop = std::min<int64_t>(bags.starts[bag + 1], end);
      for (; k < stop; ++k) owners[k] = static_cast<int32_t>(bag);
    }
  }

  Segments bags;
  int64_t entries;
  int64_t run;
};

struct ShareOfMean {
  SKERRY_HOST_DEVICE void operator()(int64_t k, const int32_t* owners, Reals weights) const {
    const int32_t bag = owners[k];
    const int32_t count = counts != nullptr ? counts[bag] : starts[bag + 1] - starts[bag];
    weights.set(k, count > 0 ? 1.0 / count : 0.0);
  }

  const int32_t* starts;
  const int32_t* counts;
};

}  // namespace

int64_t padding_row(std::string_view op, std::optional<int64_t> padding_idx, int64_t height) {
  if (height < 0) fail(op, "height must not be negative, got {}", height);
  if (!padding_idx) return -1;
  if (*padding_idx < -height || *padding_idx >= height) {
    fail<IndexError>(op, "padding_idx must be in [{}, {}), got {}", -height, height, *padding_idx);
  }
  return *padding_idx < 0 ? *padding_idx + height : *padding_idx;
}

Bags::Bags(std::string_view op, const Context& context, const Tensor& ids, int64_t height,
           DType sums, const EmbeddingBagOptions& options)
    : op_(op),
      context_(context),
      sums_(sums),
      ids_(checked_indices(op, context, "ids", ids)),
      padding_(padding_row(op, options.padding_idx, height)) {
  if (ids.ndim() != (options.offsets ? 1 : 2)) {
    fail(op, "ids must have 1 axis with offsets, or 2 without, got shape {} {} offsets",
         ids.shape(), options.offsets ? "with" : "without");
  }
  if (const auto& weights = options.per_sample_weights) {
    if (options.mode != BagMode::kSum) fail(op, "per_sample_weights needs mode 'sum', got 'mean'");
    check_real(op, "per_sample_weights", weights->dtype());
    Arguments(op, context).check("per_sample_weights", *weights, ids.shape(), weights->dtype());
    per_sample_weights_ = packed(context, *weights);
  }
  check_range(op, context, "ids", ids_, height);
  if (options.offsets) {
    read_offsets(*options.offsets, options.include_last_offset);
  } else {
    check_entries(op, "the first axis of ids", ids.shape()[0]);
    starts_ = Buffer<int32_t>(context, ids.shape()[0] + 1);
    for_range(context.stream(), {starts_.size(), op}, EvenStarts{}, ids.shape()[1], starts_.view());
  }
  if (options.mode == BagMode::kMean && padding_ >= 0) {
    counts_ = Buffer<int32_t>(context, segments().count);
    const TensorOperation operation(context.stream(), op, {&ids_}, {});
    for_range(context.stream(), {counts_.size(), op, kIndexGrain},
              CountMembers{indices_of(ids_), padding_}, starts_.const_view(), counts_.view());
  }
}

void Bags::read_offsets(const Tensor& given, bool includes_last) {
  Arguments(op_, context_).check("offsets", given, 1);
  const Tensor offsets = checked_indices(op_, context_, "offsets", given);
  const int64_t entries = ids_.size();
  if (offsets.size() == 0 && (includes_last || entries > 0)) {
    fail(op_, "offsets must start with 0, but is empty");
  }
  const int64_t bags = offsets.size() - (includes_last ? 1 : 0);
  starts_ = Buffer<int32_t>(context_, bags + 1);
  auto verdict = new_verdict<uint64_t>(context_);
  const TensorOperation operation(context_.stream(), op_, {&offsets}, {});
  for_range(context_.stream(), {bags + 1, op_},
            ReadOffset{indices_of(offsets), offsets.size(), bags, entries}, starts_.view(),
            verdict.view());
  if (const uint64_t bad = read_element(context_, verdict.view()); bad != kNone) {
    fail<IndexError>(op_, "offsets must rise from 0 to {} the {} ids, got {} at position {}",
                     includes_last ? "exactly" : "at most", entries,
                     read_index(context_, offsets, bad), bad);
  }
}

Buffer<int32_t> Bags::owners() const {
  const int64_t run = context_.device() == cpu() ? 1024 : 1;
  Buffer<int32_t> owners(context_, ids_.size());
  for_range(context_.stream(), {ceil_div(ids_.size(), run), op_, Range::kDefaultGrain / run},
            FindOwners{segments(), ids_.size(), run}, owners.view());
  return owners;
}

Tensor Bags::given_weights() const {
  if (!per_sample_weights_) return {};
  if (per_sample_weights_->dtype() == sums_) return *per_sample_weights_;
  return astype(context_, *per_sample_weights_, sums_);
}

Tensor Bags::mean_weights(const Buffer<int32_t>& owners) const {
  Tensor weights = Tensor::empty(context_, ids_.shape(), sums_);
  for_range(context_.stream(), {ids_.size(), op_}, ShareOfMean{starts_.data(), counts()},
            owners.view(), reals_of(weights));
  return weights;
}

}  // namespace skerry::rows
