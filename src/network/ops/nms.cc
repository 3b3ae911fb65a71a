// Joins lists of boxes, and suppresses within each batch item, or within each label of each item.
#include <algorithm>
#include <bit>
#include <utility>

#include "network/ops/box_list.h"
#include "network/run/setup.h"
#include "ops/primitives.h"
#include "skerry/runtime/for_range.h"

namespace skerry::nn {
namespace {

struct NmsRule {
  SKERRY_HOST_DEVICE int64_t class_of(int64_t row) const {
    return is_per_class ? all.labels[row] : 0;
  }

  BoxRows all;
  NmsMode mode;
  bool is_per_class;
  ByLabel thresholds;
  ByLabel pre_limits;
  ByLabel post_limits;
};

/// The key is the group, and then the score.
struct KeyByRivals {
  SKERRY_HOST_DEVICE void operator()(int64_t row, uint64_t* keys, int32_t* rows) const {
    const int64_t own = rule.class_of(row);
    rows[row] = static_cast<int32_t>(row);
    keys[row] = kNone;
    if (!rule.all.is_valid(row) || !rule.thresholds.covers(own) || !rule.pre_limits.covers(own) ||
        !rule.post_limits.covers(own)) {
      return;
    }
    const uint64_t group = rule.all.items[row] * (rule.is_per_class ? kMaxBoxLabels : 1) + own;
    keys[row] = group << 32 | boxes::best_first(rule.all.scores[row]);
  }

  NmsRule rule;
};

struct LineUpRivals {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const uint64_t* keys, const int32_t* rows,
                                     boxes::Contender* contenders) const {
    contenders[i] = {{}, 0, boxes::Contender::kDropped, 0};
    if (keys[i] == kNone) return;
    const int64_t own = rule.class_of(rows[i]);
    const auto before = static_cast<int64_t>(rule.pre_limits[own]);
    if (i >= before && keys[i - before] >> 32 == keys[i] >> 32) return;
    contenders[i] = boxes::Contender::of(
        boxes::Box::of(rule.all.box(rows[i]), rule.mode != NmsMode::kAxisAligned), rule.mode,
        rule.thresholds[own], static_cast<int32_t>(keys[i] >> 32),
        static_cast<int32_t>(rule.post_limits[own]));
  }

  NmsRule rule;
};

struct RankSurvivor {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const int32_t* kept, const int32_t* rows,
                                     uint64_t* ranks) const {
    ranks[i] = kept[i] != 0 ? all.rank(rows[i]) : kNone;
  }

  BoxRows all;
};

class Nms final : public Op {
 public:
  explicit Nms(Attributes& attributes)
      : mode_(static_cast<NmsMode>(attributes.choice("mode", boxes::kNmsModes))),
        is_per_class_(attributes.flag("per_class")),
        thresholds_(read_by_label(attributes, "threshold")),
        pre_limits_(read_limits(attributes, "pre_limit")),
        post_limits_(read_limits(attributes, "post_limit")) {
    if (std::ranges::min(thresholds_) < 0) fail(attributes.where, "'threshold' must be 0 or more");
    if (!is_per_class_ && thresholds_.size() * pre_limits_.size() * post_limits_.size() > 1)
      fail(attributes.where, "without 'per_class', each of its lists must have one number");
  }

  Types result_types(const Operands& operands) const override {
    return JoinedBoxes::result_types(operands);
  }

  Reach reach(const ReachQuery& query) const override { return picking_reach(query); }

  Kernel prepare(const Setup& setup) const override {
    return [this, thresholds = upload_table(setup, thresholds_),
            pre_limits = upload_table(setup, pre_limits_),
            post_limits = upload_table(setup, post_limits_)](Frame& frame) {
      const JoinedBoxes joined(frame);
      run(frame.context(), joined,
          {joined.rows(), mode_, is_per_class_, ByLabel::of(thresholds), ByLabel::of(pre_limits),
           ByLabel::of(post_limits)});
    };
  }

 private:
  static std::vector<double> read_limits(Attributes& attributes, const char* key) {
    const Dims limits = attributes.has(key) ? attributes.integers(key, 0) : Dims{INT32_MAX};
    return {limits.begin(), limits.end()};
  }

  static void run(const Context& context, const JoinedBoxes& joined, const NmsRule& rule) {
    const Range all{joined.size(), "nms", kIndexGrain / 4};
    Buffer<uint64_t> keys(context, all.size);
    Buffer<int32_t> rows(context, all.size);
    for_range(context.stream(), all, KeyByRivals{rule}, keys.view(), rows.view());
    const int64_t groups = rule.all.batch_size * (rule.is_per_class ? kMaxBoxLabels : 1);
    const auto last_group = static_cast<uint64_t>(std::max<int64_t>(groups - 1, 0));
    sort_by_key(context, keys, rows, 32 + static_cast<int>(std::bit_width(last_group)));
    Buffer<boxes::Contender> contenders(context, all.size);
    for_range(context.stream(), all, LineUpRivals{rule}, keys.const_view(), rows.const_view(),
              contenders.view());
    const Buffer<int32_t> kept = boxes::suppress(context, contenders, rule.mode);
    for_range(context.stream(), all, RankSurvivor{rule.all}, kept.view(), rows.const_view(),
              keys.view());
    joined.give_best(std::move(keys), std::move(rows), INT32_MAX);
  }

  NmsMode mode_;
  bool is_per_class_;
  std::vector<double> thresholds_;
  std::vector<double> pre_limits_;
  std::vector<double> post_limits_;
};

const Registration kNms("nms", make_op<Nms>);

}  // namespace
}  // namespace skerry::nn
