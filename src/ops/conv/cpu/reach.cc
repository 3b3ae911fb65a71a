// The output sites that the inputs of a regular or transposed layer reach.
#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "base/check.h"
#include "ops/conv/cpu/growing.h"
#include "ops/conv/plan.h"
#include "ops/primitives.h"
#include "skerry/runtime/parallel.h"

namespace skerry::conv {
namespace {

constexpr int64_t kSitesPerPiece = 8192;

/// Calls `visit` with each output coordinate that input coordinate `in` reaches along `axis`.
template <class Visit>
void for_each_reached(const Geometry& geometry, int axis, uint64_t in, Visit visit) {
  const auto size = static_cast<uint64_t>(geometry.out().size[axis]);
  const auto taps = static_cast<uint64_t>(geometry.kernel[axis]);
  const auto stride = static_cast<uint64_t>(geometry.stride[axis]);
  const auto dilation = static_cast<uint64_t>(geometry.dilation[axis]);
  const uint64_t padded = in + geometry.padding[axis];
  const auto offer = [&](uint64_t out) {
    if (out < size) visit(out);
  };
  if (geometry.kind == Kind::kTransposed) {
    for (uint64_t tap = 0; tap < taps; ++tap) offer(geometry.reach(axis, in, tap));
  } else if (dilation == 1) {
    uint64_t out = padded / stride;
    for (uint64_t tap = padded % stride; tap < taps; tap += stride) offer(out--);
  } else {
    for (uint64_t tap = 0; tap < taps && tap * dilation <= padded; ++tap) {
      if ((padded - tap * dilation) % stride == 0) offer((padded - tap * dilation) / stride);
    }
  }
}

/// Walks ascending input keys. Sites on one line along the last axis reach the same output lines.
class Spreader {
 public:
  explicit Spreader(const Geometry& geometry) : geometry_(geometry), last_(geometry.in().ndim - 1) {
    recent_.fill(kNone);
  }

  void add(const Context& context, uint64_t key, GrowingList<uint64_t>& list) {
    if (key >= line_end_) start_line(key);
    uint64_t* next = list.room_for(context, geometry_.volume);
    const uint64_t* const first = next;
    for_each_reached(geometry_, last_, key - line_begin_, [&](uint64_t along) {
      for (const uint64_t line : out_lines_) {
        // Neighbours reach the same sites, so a small cache keeps most repeats out of the sort.
        uint64_t& cached = recent_[((line + along) * 0x9e3779b97f4a7c15) >> (64 - kCacheBits)];
        *next = line + along;
        next += std::exchange(cached, line + along) != line + along ? 1 : 0;
      }
    });
    list.size += next - first;
  }

 private:
  static constexpr int kCacheBits = 12;

  void start_line(uint64_t key) {
    int64_t site[kMaxSpatialAxes + 1];
    geometry_.in().site_of(key, site);
    line_begin_ = key - site[last_ + 1];
    line_end_ = line_begin_ + geometry_.in().size[last_];
    out_lines_.assign(1, site[0] * geometry_.out().size[0]);
    for (int axis = 0; axis < last_; ++axis) {
      longer_.clear();
      for_each_reached(geometry_, axis, site[axis + 1], [&](uint64_t along) {
        for (const uint64_t line : out_lines_) {
          longer_.push_back((line + along) * geometry_.out().size[axis + 1]);
        }
      });
      out_lines_.swap(longer_);
    }
  }

  const Geometry& geometry_;
  const int last_;
  uint64_t line_begin_ = 0;
  uint64_t line_end_ = 0;
  std::vector<uint64_t> out_lines_;  // The first key of each.
  std::vector<uint64_t> longer_;
  std::array<uint64_t, 1 << kCacheBits> recent_;
};

}  // namespace

Buffer<uint64_t> reached_keys(OnCpu /*on*/, const Context& context, std::string_view op,
                              const Geometry& geometry, const Sites& in) {
  std::vector<GrowingList<uint64_t>> lists(get_num_threads());
  parallel_for(in.size(), kSitesPerPiece, static_cast<int>(lists.size()),
               [&](int64_t begin, int64_t end, int worker) {
                 Spreader spreader(geometry);
                 for (int64_t i = begin; i < end; ++i)
                   spreader.add(context, in.keys.data()[i], lists[worker]);
               });
  int64_t count = 0;
  for (const auto& list : lists) count += list.size;
  if (count >= kMaxRows)
    fail(op, "the inputs reach {} outputs, but the limit is {}", count, kMaxRows - 1);
  Buffer<uint64_t> keys(context, count);
  uint64_t* next = keys.data();
  for (const auto& list : lists) next = std::copy_n(list.data(), list.size, next);
  return keys;
}

}  // namespace skerry::conv
