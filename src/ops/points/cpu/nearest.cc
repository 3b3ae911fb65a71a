// Neighbouring queries walk the tree together, one in each lane, so that few branches depend on
// the points.
#include <algorithm>
#include <vector>

#include "base/math.h"
#include "ops/points/search.h"
#include "simd/targets.h"
#include "skerry/runtime/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/points/cpu/nearest.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace skerry::points::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::CappedTag<double, kRunSize>;
using Vector = hn::Vec<Tag>;
constexpr int64_t kLanes = hn::MaxLanes(Tag());

/// `kAxes` is 0 for any number. Rows are held as float64 too.
template <int kAxes>
class Walk {
 public:
  Walk(const Search& search, double* scratch)
      : search_(search), tree_(search.points), places_(scratch) {}

  void run(int32_t item, int64_t first, int64_t count) {
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      const double* query = search_.queries.point(first + std::min(lane, count - 1));
      for (int64_t axis = 0; axis < axes(); ++axis) places_[axis * kLanes + lane] = query[axis];
      // Nothing is below 0, so a query that is not finite enters no node.
      for (int64_t slot = 0; slot < search_.limit; ++slot)
        squares_[slot * kLanes + lane] = std::isnan(query[0]) ? 0 : search_.bar;
    }
    std::fill_n(rows_, search_.limit * kLanes, -1);
    filled_ = 0;
    walk(item);
    for (int64_t lane = 0; lane < count; ++lane) {
      const int64_t start = search_.queries.rows[first + lane] * search_.limit;
      for (int64_t slot = 0; slot < search_.limit; ++slot) {
        search_.write(start + slot, static_cast<int64_t>(rows_[slot * kLanes + lane]),
                      squares_[slot * kLanes + lane]);
      }
    }
  }

 private:
  int64_t axes() const { return kAxes > 0 ? kAxes : tree_.axes; }
  HWY_INLINE Vector place(int64_t axis) const { return hn::LoadU(Tag(), places_ + axis * kLanes); }

  HWY_INLINE hn::Mask<Tag> beats(Vector square, Vector row, int64_t slot) const {
    const Vector held = hn::Load(Tag(), squares_ + slot * kLanes);
    const auto is_lower = hn::Lt(row, hn::Load(Tag(), rows_ + slot * kLanes));
    return hn::Or(hn::Lt(square, held), hn::And(hn::Eq(square, held), is_lower));
  }

  HWY_INLINE Vector square_to_box(int32_t node) const {
    const double* const box = tree_.boxes + int64_t{2} * node * axes();
    Vector sum = hn::Zero(Tag());
    for (int64_t axis = 0; axis < axes(); ++axis) {
      const Vector below = hn::Sub(hn::Set(Tag(), box[axis]), place(axis));
      const Vector above = hn::Sub(place(axis), hn::Set(Tag(), box[axes() + axis]));
      const Vector gap = hn::Max(hn::Max(below, above), hn::Zero(Tag()));
      sum = hn::Add(sum, hn::Mul(gap, gap));
    }
    return sum;
  }

  void walk(int32_t root) {
    const Tag d;
    int32_t nodes[kMostLevels + 1] = {root};
    alignas(64) double gaps[(kMostLevels + 1) * kLanes];
    hn::Store(square_to_box(root), d, gaps);
    for (int64_t top = 0; top >= 0;) {
      const TreeNode& node = tree_.nodes[nodes[top]];
      const auto enters =
          beats(hn::Load(d, gaps + top * kLanes), hn::Set(d, node.lowest_row), search_.limit - 1);
      if (hn::AllFalse(d, enters) || node.is_leaf()) {
        if (!hn::AllFalse(d, enters)) scan(node);
        --top;
        continue;
      }
      const Vector left = square_to_box(node.child);
      const Vector right = square_to_box(node.child + 1);
      const bool starts_right = hn::CountTrue(d, hn::And(enters, hn::Lt(right, left))) >
                                hn::CountTrue(d, hn::And(enters, hn::Lt(left, right)));
      const int64_t left_at = top + (starts_right ? 0 : 1);
      const int64_t right_at = top + (starts_right ? 1 : 0);
      nodes[left_at] = node.child;
      nodes[right_at] = node.child + 1;
      hn::Store(left, d, gaps + left_at * kLanes);
      hn::Store(right, d, gaps + right_at * kLanes);
      ++top;
    }
  }

  HWY_INLINE void scan(const TreeNode& leaf) {
    const Tag d;
    alignas(64) double squares[kLeafSize * kLanes];
    int32_t rows[kLeafSize];
    int64_t count = 0;
    for (int64_t position = leaf.begin; position < leaf.end; ++position) {
      Vector sum = hn::Zero(d);
      for (int64_t axis = 0; axis < axes(); ++axis) {
        const Vector gap = hn::Sub(hn::Set(d, tree_.coords[position * axes() + axis]), place(axis));
        sum = hn::Add(sum, hn::Mul(gap, gap));
      }
      hn::Store(sum, d, squares + count * kLanes);
      rows[count] = tree_.rows[position];
      count += hn::AllFalse(d, beats(sum, hn::Set(d, rows[count]), search_.limit - 1)) ? 0 : 1;
    }
    for (int64_t i = 0; i < count; ++i)
      insert(hn::Load(d, squares + i * kLanes), hn::Set(d, rows[i]));
  }

  /// Each slot takes the one before it, or the newcomer, or stays.
  HWY_INLINE void insert(Vector square, Vector row) {
    const Tag d;
    filled_ = std::min(filled_ + 1, search_.limit);
    Vector moving_square = square;
    Vector moving_row = row;
    for (int64_t slot = 0, end = filled_; slot < end; ++slot) {
      const auto gives_way = beats(square, row, slot);
      const Vector held_square = hn::Load(d, squares_ + slot * kLanes);
      const Vector held_row = hn::Load(d, rows_ + slot * kLanes);
      hn::Store(hn::IfThenElse(gives_way, moving_square, held_square), d, squares_ + slot * kLanes);
      hn::Store(hn::IfThenElse(gives_way, moving_row, held_row), d, rows_ + slot * kLanes);
      moving_square = hn::IfThenElse(gives_way, held_square, square);
      moving_row = hn::IfThenElse(gives_way, held_row, row);
    }
  }

  alignas(64) double squares_[kMostInLanes * kLanes];
  alignas(64) double rows_[kMostInLanes * kLanes];
  const Search search_;
  const TreeView tree_;
  double* const places_;  // [axes, lanes]
  int64_t filled_ = 0;    // No lane has more neighbours so far.
};

/// Of the vectors that start at the positions from `begin` to `end`.
template <int kAxes>
void walk_from(const Search& search, int64_t begin, int64_t end) {
  std::vector<double> scratch(search.points.axes * kLanes);
  Walk<kAxes> walk(search, scratch.data());
  for (int64_t position = begin; position < end;) {
    const int32_t item = search.queries.item_at(position);
    const TreeNode& root = search.queries.nodes[item];
    position = root.begin + round_up(position - root.begin, kLanes);
    for (; position < std::min<int64_t>(end, root.end); position += kLanes)
      walk.run(item, position, std::min(kLanes, root.end - position));
    position = std::min<int64_t>(position, root.end);
  }
}

void find_from(const Search& search, int64_t begin, int64_t end) {
  (search.points.axes == 3 ? walk_from<3> : walk_from<0>)(search, begin, end);
}

}  // namespace
}  // namespace skerry::points::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skerry::points {

void find_nearest(const Search& search) {
  const auto find = SKERRY_SIMD_DISPATCH(find_from);
  parallel_for(search.queries.nodes[search.queries.items - 1].end, 512,
               [&](int64_t begin, int64_t end) { find(search, begin, end); });
}

}  // namespace skerry::points
#endif
