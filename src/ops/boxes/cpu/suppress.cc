// Each box meets only the kept ones that are near it, and a group ends when it has kept enough.
#include "ops/boxes/suppress.h"

#include <algorithm>
#include <span>

#include "base/math.h"
#include "ops/boxes/strips.h"
#include "skerry/runtime/operation.h"

namespace skerry::boxes {
namespace {

/// The boxes that a group has kept so far.
class KeptBoxes {
 public:
  /// `scratch` has room for as many as the group may keep.
  struct Scratch {
    uint64_t* bits;  ///< [2 axes, strips, words]
    const Contender** kept;
  };

  KeptBoxes(std::span<const Contender> group, int64_t most, Scratch scratch)
      : strips_(Strips::fitting(std::ssize(group),
                                [&](int64_t i) -> const Box& { return group[i].box; })),
        words_(ceil_div(most, 64)),
        scratch_(scratch) {
    std::fill_n(scratch.bits, 2 * kStrips * words_, 0);
  }

  int64_t size() const { return size_; }

  /// Keeps it, unless a kept box removes it.
  bool admit(const Contender& contender, NmsMode mode) {
    const Box& box = contender.box;
    const StripRun xs = strips_.around(box.x, box.reach_x);
    const StripRun ys = strips_.around(box.y, box.reach_y);
    for (int64_t word = 0; word * 64 < size_; ++word) {
      uint64_t in_x = 0;
      uint64_t in_y = 0;
      for (int64_t i = 0; i < xs.count; ++i) in_x |= bits(xs[i], word);
      for (int64_t i = 0; i < ys.count; ++i) in_y |= bits(kStrips + ys[i], word);
      for (uint64_t near = in_x & in_y; near != 0; near &= near - 1) {
        if (scratch_.kept[word * 64 + lowest_bit(near)]->removes(box, mode)) return false;
      }
    }
    const uint64_t bit = uint64_t{1} << (size_ % 64);
    for (int64_t i = 0; i < xs.count; ++i) bits(xs[i], size_ / 64) |= bit;
    for (int64_t i = 0; i < ys.count; ++i) bits(kStrips + ys[i], size_ / 64) |= bit;
    scratch_.kept[size_++] = &contender;
    return true;
  }

 private:
  uint64_t& bits(int64_t strip, int64_t word) const { return scratch_.bits[strip * words_ + word]; }

  Strips strips_;
  int64_t words_;
  Scratch scratch_;
  int64_t size_ = 0;
};

void suppress_groups(const Suppression& job, KeptBoxes::Scratch scratch) {
  const Contender* const last = job.contenders + job.count;
  for (const Contender* first = job.contenders; first != last;) {
    const Contender* const end =
        std::find_if(first, last, [&](const Contender& own) { return own.group != first->group; });
    if (first->group != Contender::kDropped) {
      const int64_t most = std::min<int64_t>(first->limit, end - first);
      KeptBoxes kept({first, end}, most, scratch);
      for (const Contender* own = first; own != end && kept.size() < most; ++own)
        job.kept[own - job.contenders] = kept.admit(*own, job.mode) ? 1 : 0;
    }
    first = end;
  }
}

}  // namespace

void suppress(OnCpu /*on*/, const Context& context, const Suppression& job) {
  Buffer<uint64_t> bits(context, 2 * kStrips * ceil_div(job.count, 64));
  Buffer<const Contender*> kept(context, job.count);
  detail::enqueue(context.stream(), [job, scratch = KeptBoxes::Scratch{bits.data(), kept.data()}] {
    suppress_groups(job, scratch);
  });
}

}  // namespace skerry::boxes
