#include <algorithm>
#include <array>

#include "base/check.h"
#include "ops/boxes/read_boxes.h"
#include "ops/boxes/suppress.h"
#include "ops/primitives.h"
#include "skerry/boxes.h"
#include "skerry/dense/copy.h"
#include "skerry/runtime/for_range.h"

namespace skerry {
namespace {

using boxes::Box;
using boxes::Contender;

struct RankScore {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const Box* all, const double* scores,
                                     uint64_t* keys, int32_t* rows) const {
    const double score = scores[i];
    keys[i] = !all[i].is_finite || score != score ? kNone
              : is_wide                           ? boxes::best_first(score)
                                                  : boxes::best_first(static_cast<float>(score));
    rows[i] = static_cast<int32_t>(i);
  }

  bool is_wide;  ///< Whether float32 may not hold the scores. Its keys sort in half the time.
};

struct LineUp {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const Box* all, const uint64_t* keys,
                                     const int32_t* rows, Contender* contenders) const {
    const int32_t group = keys[i] == kNone ? Contender::kDropped : 0;
    contenders[i] = Contender::of(all[rows[i]], mode, threshold, group, limit);
  }

  NmsMode mode;
  double threshold;
  int32_t limit;
};

struct ListKept {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const int32_t* places, const int32_t* rows,
                                     int64_t* kept) const {
    if (places[i + 1] != places[i]) kept[places[i]] = rows[i];
  }
};

}  // namespace

Buffer<int32_t> boxes::suppress(const Context& context, const Buffer<Contender>& contenders,
                                NmsMode mode) {
  auto kept = Buffer<int32_t>::zeros(context, contenders.size() + 1);
  const Operation operation(context.stream(), "nms",
                            std::array{access_of(contenders.view()), access_of(kept.view())});
  const Suppression job{contenders.data(), contenders.size(), mode, kept.data()};
  visit_platform(context, [&](auto on) { suppress(on, context, job); });
  return kept;
}

Tensor nms(const Context& context, const Tensor& boxes, const Tensor& scores, double threshold,
           const NmsOptions& options) {
  constexpr std::string_view kOp = "nms";
  boxes::check_columns(kOp, "boxes", context, boxes, boxes::kBoxColumns);
  boxes::check_numbers(kOp, "scores", context, scores, 1);
  const int64_t count = boxes.shape()[0];
  if (scores.size() != count)
    fail(kOp, "scores must have an entry for each of {} boxes, got {}", count, scores.size());
  if (!(threshold >= 0)) fail(kOp, "threshold must be 0 or more, got {}", threshold);
  const int64_t limit = options.limit.value_or(count);
  if (limit < 0) fail(kOp, "limit must be 0 or more, got {}", limit);

  const Stream& stream = context.stream();
  const Buffer<Box> all = boxes::read_boxes(context, boxes, options.mode != NmsMode::kAxisAligned);
  const Tensor exact = astype(context, scores, DType::kFloat64);
  const bool is_wide = itemsize(scores.dtype()) == 8 || scores.dtype() == DType::kInt32;
  Buffer<uint64_t> keys(context, count);
  Buffer<int32_t> rows(context, count);
  for_range(stream, {count, kOp}, RankScore{is_wide}, all.view(), exact.view<const double>(),
            keys.view(), rows.view());
  sort_by_key(context, keys, rows, is_wide ? 64 : 32);

  Buffer<Contender> contenders(context, count);
  for_range(stream, {count, kOp},
            LineUp{options.mode, threshold, static_cast<int32_t>(std::min(limit, count))},
            all.view(), keys.const_view(), rows.const_view(), contenders.view());
  Buffer<int32_t> places = boxes::suppress(context, contenders, options.mode);
  exclusive_scan(context, places);
  Tensor kept =
      Tensor::empty(context, {read_element(context, places.view(), count)}, DType::kInt64);
  for_range(stream, {count, kOp}, ListKept{}, places.const_view(), rows.const_view(),
            kept.view<int64_t>());
  return kept;
}

}  // namespace skerry
