// A pairing as lists of pairs by offset, for the kernels of sparse convolution.
#include <utility>

#include "ops/conv/cuda/counts.h"
#include "ops/conv/cuda/plan.h"
#include "ops/maps/pairing.h"
#include "skerry/runtime/for_range.h"

namespace skerry::maps {
namespace {

struct Meetings {
  SKERRY_HOST_DEVICE int32_t partner(int64_t i) const {
    return view.partner(keys[i % targets], static_cast<int32_t>(i / targets));
  }

  PairingView view;
  const uint64_t* keys;
  int64_t targets;
};

struct CountPair : Meetings {
  SKERRY_HOST_DEVICE void operator()(int64_t i, int32_t* counts) const {
    counts[i] = partner(i) >= 0 ? 1 : 0;
  }
};

struct WritePair : Meetings {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const int32_t* places, int32_t* in_rows,
                                     int32_t* out_rows) const {
    if (places[i] == places[i + 1]) return;
    in_rows[places[i]] = partner(i);
    out_rows[places[i]] = static_cast<int32_t>(i % targets);
  }
};

struct WriteStart {
  SKERRY_HOST_DEVICE void operator()(int64_t offset, const int32_t* places, int64_t* starts) const {
    starts[offset] = places[offset * targets];
  }

  int64_t targets;
};

}  // namespace

std::shared_ptr<const conv::Plan> list_pairs(OnCuda /*on*/, const Context& context,
                                             const Pairing& pairing, conv::Layer layer) {
  const conv::Sites& targets = *layer.out.sites;
  const Meetings meetings{pairing.view(), targets.keys.data(), targets.size()};
  const Range all{pairing.offsets() * targets.size(), conv::kPlanOp};
  Buffer<int32_t> places = conv::new_counts(context, conv::kPlanOp, all.size);
  for_range(context.stream(), all, CountPair{meetings}, places.view());
  const int64_t count =
      conv::scan_counts(context, conv::kPlanOp, places, all.size, targets.is_padded);
  Pairs lists{Tensor::empty(context, {pairing.offsets() + 1}, DType::kInt64),
              Tensor::empty(context, {count}, DType::kInt32),
              Tensor::empty(context, {count}, DType::kInt32)};
  for_range(context.stream(), all, WritePair{meetings}, places.const_view(),
            lists.in_rows.view<int32_t>(), lists.out_rows.view<int32_t>());
  for_range(context.stream(), {lists.starts.size(), conv::kPlanOp}, WriteStart{targets.size()},
            places.const_view(), lists.starts.view<int64_t>());
  return std::make_shared<conv::CudaPlan>(context, std::move(layer), std::move(lists));
}

}  // namespace skerry::maps
