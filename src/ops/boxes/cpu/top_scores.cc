// One pass over the values in the model's order. A bar rises as good scores are found, and most
// values are only compared with it.
#include "ops/boxes/top_scores.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>
#include <vector>

#include "ops/boxes/suppress.h"

namespace skerry::boxes {
namespace {

/// The inverse of `best_first`.
float value_of_key(uint32_t key) {
  return std::bit_cast<float>(key > INT32_MAX ? key : INT32_MAX - key);
}

/// The lowest value whose score is at least `score`, or NaN, which nothing reaches.
float bar_for(const ScoreView& view, double score) {
  uint32_t passes = best_first(INFINITY);
  uint32_t fails = best_first(-INFINITY) + 1;
  if (view.score_of(INFINITY) < score) return NAN;
  while (fails - passes > 1) {
    const uint32_t middle = std::midpoint(passes, fails);
    (view.score_of(value_of_key(middle)) >= score ? passes : fails) = middle;
  }
  return value_of_key(passes);
}

/// The best entries of those that it has been offered. An earlier one wins a tie.
class Leaders {
 public:
  explicit Leaders(const TopScores& job)
      : job_(job), first_bar_(bar_for(job.scores, job.min_score)), bar_(first_bar_) {}

  float bar() const { return bar_; }

  /// For a value that has reached the bar.
  void offer(float value, int64_t entry) {
    keys_.push_back(uint64_t{best_first(job_.scores.score_of(value))} << 32 | entries_.size());
    entries_.push_back(static_cast<int32_t>(entry));
    if (std::ssize(keys_) < 2 * job_.count) return;
    cut();
    const double worst = value_of_key(keys_.back() >> 32);
    bar_ = worst == INFINITY ? NAN : bar_for(job_.scores, std::nextafter(worst, INFINITY));
  }

  /// Appends them, best first, and starts again.
  void move_to(std::vector<int32_t>& all) {
    if (std::ssize(keys_) > job_.count) cut();
    std::ranges::sort(keys_);
    for (const uint64_t key : keys_) all.push_back(entries_[key & UINT32_MAX]);
    keys_.clear();
    entries_.clear();
    bar_ = first_bar_;
  }

 private:
  void cut() {
    std::ranges::nth_element(keys_, keys_.begin() + job_.count - 1);
    keys_.resize(job_.count);
  }

  const TopScores& job_;
  const float first_bar_;
  float bar_;
  std::vector<uint64_t> keys_;  // The score, and then a place in `entries_`.
  std::vector<int32_t> entries_;
};

bool any_reaches(const float* values, int64_t count, float bar) {
  int32_t reached = 0;
  for (int64_t i = 0; i < count; ++i) reached |= values[i] >= bar ? 1 : 0;
  return reached != 0;
}

/// Offers a run of each cell's anchors, with the scores from `own_class` on.
void offer_cells(const TopScores& job, std::span<const int32_t> cells, int64_t first_anchor,
                 int64_t anchors, int64_t own_class, Leaders& leaders) {
  const ScoreView view = job.scores;
  const int64_t pooled = job.pooled();
  const int64_t first = first_anchor * view.classes + own_class;
  const int64_t span = (anchors - 1) * view.classes + pooled;
  for (const int64_t cell : cells) {
    const float* row = view.row_of(cell);
    if (!any_reaches(row + first, span, leaders.bar())) continue;
    for (int64_t channel = first; channel < first + span; channel += view.classes) {
      if (!any_reaches(row + channel, pooled, leaders.bar())) continue;
      if (const float value = largest_of(row + channel, pooled); !std::isnan(value))
        leaders.offer(value, cell * view.channels() + channel);
    }
  }
}

/// Those of the item that starts at `next`, in the model's order. Moves `next` past them.
void list_item(const ScoreView& view, int64_t& next, std::vector<int32_t>& cells) {
  cells.clear();
  const uint64_t end = (view.key_of(next) / view.area + 1) * view.area;
  for (; next < view.cells; ++next) {
    const uint64_t key = view.key_of(next);
    if (key == kNone) continue;
    if (key >= end) break;
    cells.push_back(static_cast<int32_t>(next));
  }
  if (view.order != nullptr)
    std::ranges::sort(cells, {}, [&](int32_t cell) { return view.order[cell]; });
}

}  // namespace

Buffer<int32_t> top_scores(OnCpu /*on*/, const Context& context, const TopScores& job) {
  const ScoreView& view = job.scores;
  const int64_t together = job.is_anchor_major ? 1 : view.anchors;
  Leaders leaders(job);
  std::vector<int32_t> found;
  std::vector<int32_t> cells;
  for (int64_t next = 0; next < view.cells && job.count > 0;) {
    list_item(view, next, cells);
    for (int64_t own_class = 0; own_class < view.classes; own_class += job.pooled()) {
      for (int64_t anchor = 0; anchor < view.anchors; anchor += together)
        offer_cells(job, cells, anchor, together, own_class, leaders);
      leaders.move_to(found);
    }
  }
  Buffer<int32_t> entries(context, std::ssize(found));
  std::ranges::copy(found, entries.data());
  return entries;
}

}  // namespace skerry::boxes
