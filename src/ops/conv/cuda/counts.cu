#include "ops/conv/cuda/counts.h"

#include "ops/cuda/launch.cuh"
#include "ops/primitives.h"
#include "skerry/conv/rulebook.h"

namespace skerry::conv {
namespace {

struct AddUp {
  __device__ void operator()(int64_t i) const {
    if (counts[i] != 0) atomicAdd(total, static_cast<unsigned long long>(counts[i]));
  }

  const int32_t* counts;
  unsigned long long* total;
};

}  // namespace

Buffer<int32_t> new_counts(const Context& context, std::string_view op, int64_t size) {
  if (size >= kMaxRows) {
    fail(op, "the sites and kernel_size need {} counters, but the limit on a GPU is {}", size,
         kMaxRows - 1);
  }
  return Buffer<int32_t>::zeros(context, size + 1);
}

int64_t scan_counts(const Context& context, std::string_view op, Buffer<int32_t>& counts,
                    int64_t bound, bool is_padded) {
  if (bound >= kMaxRows && is_padded) {
    fail(op, "the capacity allows {} pairs, but the limit on a GPU is {}", bound, kMaxRows - 1);
  }
  if (bound >= kMaxRows) {
    auto total = Buffer<unsigned long long>::zeros(context, 1);
    for_each_index(context, op, counts.size(), AddUp{counts.data(), total.data()});
    const auto pairs = static_cast<int64_t>(read_element(context, total.view()));
    if (pairs >= kMaxRows) {
      fail(op, "the layer has {} pairs, but the limit on a GPU is {}", pairs, kMaxRows - 1);
    }
  }
  exclusive_scan(context, counts);
  return is_padded ? bound : read_element(context, counts.view(), counts.size() - 1);
}

}  // namespace skerry::conv
