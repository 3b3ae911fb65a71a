#include "ops/attention/gpu_plan.h"

#include <algorithm>
#include <utility>

#include "base/check.h"
#include "base/lazy.h"
#include "ops/attention/cuda/division.h"
#include "ops/primitives.h"
#include "skerry/attention/pattern.h"

namespace skerry::attention {
namespace gpu {
namespace {

/// A graph would make the plan only when it is launched, and other calls could come first.
void refuse_capture(const Context& context) {
  if (!context.stream().is_capturing()) return;
  fail(kPlanOp,
       "stream '{}' is being captured in a graph. Build plans and run each op once before the "
       "capture",
       context.stream().name());
}

void check_totals(std::string_view op, const Totals& totals) {
  const auto& [lists, strips] = totals.sides[0];
  if (std::max(lists.items, strips.items) <= kMaxPatternRuns) return;
  fail(op, "a pattern on a GPU may have at most {} listed entries and as many tiles, got {} and {}",
       kMaxPatternRuns, lists.items, strips.items);
}

/// Without tiles all entries are listed, and a bound on the pieces saves waiting for their number.
Totals totals_without_tiles(int64_t nnz, int64_t members) {
  const int64_t entries = members * nnz;
  const auto pieces = [rule = kCudaRule.for_lists()](int64_t items) {
    return static_cast<int32_t>(items / rule.length + items / rule.longest);
  };
  const ListsAndStrips<GroupTotals> side{{entries, pieces(entries), pieces(nnz)}, {}};
  return {entries, 0, {side, side}};
}

struct MadeSide {
  Items items;
  Layout layout;
  Readiness readiness;
};

class Division {
 public:
  Division(const Context& context, const PatternShape& shape, const Entries& entries,
           const EntryOrder& order, Census census, const Totals& totals)
      : census_(std::move(census)),
        totals_(totals),
        by_row_(side_of(context, Lines::kRows, order,
                        deal_out(context, shape, entries, census_, totals_))) {}

  const Layout& layout(const Context& context, Lines lines) const {
    by_row_.readiness.wait(context);
    if (lines == Lines::kRows) return by_row_.layout;
    const MadeSide& by_column = by_column_.get([&] {
      refuse_capture(context);
      return side_of(context, lines, by_row_.layout.order,
                     transpose(context, by_row_.items, census_, totals_));
    });
    by_column.readiness.wait(context);
    return by_column.layout;
  }

  bool has_tiles() const { return by_row_.layout.num_tiles > 0; }

 private:
  MadeSide side_of(const Context& context, Lines lines, const EntryOrder& order,
                   Items items) const {
    const int side = static_cast<int>(lines);
    const auto& [lists, strips] = census_.sides[side];
    const ListsAndStrips<GroupTotals>& totals = totals_.sides[side];
    const Layout layout{.lines = lists.per_member,
                        .others = census_.sides[1 - side].lists.per_member,
                        .blocks = strips.per_member,
                        .order = order,
                        .num_tiles = totals.strips.items,
                        .tile_starts = strips.starts.data(),
                        .tiles = items.tiles.data(),
                        .shapes = (lines == Lines::kRows ? items : by_row_.items).shapes.data(),
                        .num_listed = totals.lists.items,
                        .list_starts = lists.starts.data(),
                        .neighbours = items.neighbours.data(),
                        .entries = items.entries.data(),
                        .most_pieces = totals.lists.most_pieces,
                        .piece_starts = lists.piece_starts.data(),
                        .pieces = items.pieces.lists.data(),
                        .most_parts = totals.strips.most_pieces,
                        .part_starts = strips.piece_starts.data(),
                        .parts = items.pieces.strips.data()};
    return {std::move(items), layout, Readiness(context)};
  }

  Census census_;
  Totals totals_;
  MadeSide by_row_;
  Lazy<MadeSide> by_column_;
};

class ResidentPlan final : public GpuPlan {
 public:
  ResidentPlan(const Context& context, PatternShape shape, Entries entries, Census census,
               const Totals& totals)
      : shape_(std::move(shape)),
        entries_(std::move(entries)),
        order_{entries_.row_starts.data(), entries_.numbers.data(), shape_.rows,
               totals.entries / shape_.members},
        with_tiles_(context, shape_, entries_, order_, std::move(census), totals) {}

  const Device& device() const override { return entries_.row_starts.device(); }
  const EntryOrder& order() const override { return order_; }
  Runs download() const override { return gpu::download(entries_); }

  const Layout& layout(const Context& context, Lines lines, Engines engines) const override {
    if (engines == Engines::kTilesAndLists || !with_tiles_.has_tiles()) {
      return with_tiles_.layout(context, lines);
    }
    const auto divide = [&] {
      refuse_capture(context);
      const Totals totals = totals_without_tiles(order_.nnz, shape_.members);
      check_totals(kPlanOp, totals);
      auto unread = Buffer<Totals>::zeros(context, 1);
      Census census =
          take_census(context, shape_, entries_, kCudaRule.without_tiles(), unread.data());
      return Division(context, shape_, entries_, order_, std::move(census), totals);
    };
    return without_tiles_.get(divide).layout(context, lines);
  }

 private:
  PatternShape shape_;
  Entries entries_;
  EntryOrder order_;
  Division with_tiles_;
  Lazy<Division> without_tiles_;
};

/// All that the host reads.
struct Findings {
  IndexFlags flags;
  Totals totals;
};

}  // namespace
}  // namespace gpu

std::unique_ptr<const GpuPlan> plan_on_gpu(OnCuda /*on*/, std::string_view op,
                                           const Context& context, const PatternShape& shape,
                                           const PatternIndices& indices) {
  if (shape.rows == 0 || shape.columns == 0 || indices.second.size() == 0) return nullptr;
  gpu::refuse_capture(context);
  auto findings = Buffer<gpu::Findings>::zeros(context, 1);
  gpu::Entries entries = gpu::sort_entries(context, shape, indices, &findings.data()->flags);
  gpu::Census census =
      gpu::take_census(context, shape, entries, kCudaRule, &findings.data()->totals);
  const auto [flags, totals] = read_element(context, findings.view());
  if (flags.is_wrong != 0) return nullptr;
  gpu::check_totals(op, totals);
  if (flags.is_shuffled == 0) entries.numbers = {};
  return std::make_unique<gpu::ResidentPlan>(context, shape, std::move(entries), std::move(census),
                                             totals);
}

}  // namespace skerry::attention
