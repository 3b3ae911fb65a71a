// A GPU sorts all the scores, and takes the start of each item's.
#include "ops/boxes/top_scores.h"

#include <bit>

#include "ops/boxes/suppress.h"
#include "skerry/runtime/for_range.h"

namespace skerry::boxes {
namespace {

/// The key is the score, and then the model's flat index.
struct KeyByScore {
  SKERRY_HOST_DEVICE void operator()(int64_t i, uint64_t* keys, int32_t* entries) const {
    const ScoreView& view = job.scores;
    const int64_t entry = i * job.pooled();
    const int64_t cell = entry / view.channels();
    const float* row = view.key_of(cell) != kNone ? view.row_of(cell) : nullptr;
    keys[i] = kNone;
    entries[i] = -1;
    if (row == nullptr) return;
    const float score = view.score_of(largest_of(row + entry % view.channels(), job.pooled()));
    if (!(score >= job.min_score)) return;
    const int64_t rank = view.order != nullptr ? view.order[cell] : cell;
    const int64_t anchor = entry % view.channels() / view.classes;
    const int64_t flat =
        job.is_anchor_major ? anchor * view.cells + rank : rank * view.anchors + anchor;
    keys[i] = uint64_t{best_first(score)} << 32 | flat;
    entries[i] = static_cast<int32_t>(entry);
  }

  TopScores job;
};

struct KeyByGroup {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const int32_t* entries, uint64_t* keys) const {
    if (entries[i] < 0) return;
    const ScoreView& view = job.scores;
    const uint64_t item = view.key_of(entries[i] / view.channels()) / view.area;
    keys[i] = item * view.classes + entries[i] % view.classes;
  }

  TopScores job;
};

struct DropPastCount {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const uint64_t* keys, int32_t* entries) const {
    if (i >= count && keys[i - count] == keys[i]) entries[i] = -1;
  }

  int64_t count;
};

}  // namespace

Buffer<int32_t> top_scores(const Context& context, const TopScores& job) {
  if (context.device() == cpu()) return top_scores(OnCpu{}, context, job);
  const Stream& stream = context.stream();
  const Range all{job.scores.cells * job.scores.channels() / job.pooled(), "top scores"};
  Buffer<uint64_t> keys(context, all.size);
  Buffer<int32_t> entries(context, all.size);
  for_range(stream, all, KeyByScore{job}, keys.view(), entries.view());
  sort_by_key(context, keys, entries, 64);
  for_range(stream, all, KeyByGroup{job}, entries.const_view(), keys.view());
  sort_by_key(context, keys, entries,
              std::bit_width(static_cast<uint64_t>(job.batch_size * job.scores.classes)));
  for_range(stream, all, DropPastCount{job.count}, keys.const_view(), entries.view());
  return entries;
}

}  // namespace skerry::boxes
