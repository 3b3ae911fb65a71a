#include "ops/conv/overflow.h"

#include <algorithm>
#include <utility>

#include "skerry/runtime/transfer.h"

namespace skerry::conv {

Overflow::Overflow(const Context& context, int64_t rows, int64_t columns)
    : contents_(std::make_shared<Contents>(Contents{columns})), count_(columns) {
  if (context.device() == cpu()) return;
  contents_->amounts = Buffer<float>(context, rows * columns);
  contents_->marks = Buffer<uint8_t>(context, rows);
  fill8_async(context.stream(), contents_->marks, 0);
}

Overflow Overflow::columns(int64_t first, int64_t count) const {
  Overflow part = *this;
  part.first_ += first;
  part.count_ = count;
  return part;
}

std::vector<Excess> Overflow::list() const {
  std::vector<Excess> own;
  for (const Excess& excess : contents_->list) {
    if (covers(excess))
      own.push_back({excess.row, static_cast<int32_t>(excess.column - first_), excess.amount});
  }
  return own;
}

void Overflow::assign(std::span<const std::vector<Excess>> parts) const {
  std::vector<Excess>& all = contents_->list;
  std::erase_if(all, [&](const Excess& excess) { return covers(excess); });
  for (const std::vector<Excess>& part : parts) {
    for (const Excess& excess : part)
      all.push_back({excess.row, static_cast<int32_t>(excess.column + first_), excess.amount});
  }
  const auto place = [](const Excess& excess) { return std::pair(excess.row, excess.column); };
  if (!std::ranges::is_sorted(all, {}, place)) std::ranges::stable_sort(all, {}, place);
}

OverflowView Overflow::view() const {
  float* const amounts = contents_->amounts.data();
  if (amounts == nullptr) return {};
  return {amounts + first_, contents_->width, contents_->marks.data()};
}

}  // namespace skerry::conv
