// From a scan to a detector's boxes. One source for both platforms.
#include <algorithm>

#include "base/check.h"
#include "ops/primitives.h"
#include "ops/rowwise/move_rows.h"
#include "scan/call.h"
#include "skerry/dense/copy.h"
#include "skerry/runtime/for_range.h"

namespace skerry {
namespace scan {
namespace {

constexpr std::string_view kDetect = "Network.detect";

/// The higher the score, the lower the key.
struct RankScore {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const double* scores, uint64_t* keys,
                                     int32_t* rows) const {
    constexpr uint64_t kSign = uint64_t{1} << 63;
    const auto bits = detail::reuse_bits<uint64_t>(scores[i] + 0.0);  // So that -0 ties with 0.
    keys[i] = (bits & kSign) != 0 ? bits : ~bits & ~kSign;
    rows[i] = static_cast<int32_t>(i);
  }
};

Detections best_first(const ScanCall& call, const NetworkOutputs& outputs) {
  const Context& scratch = call.scratch();
  const Tensor scores = astype(scratch, outputs["scores"].features, DType::kFloat64);
  const int64_t count = scores.size();
  Buffer<uint64_t> keys(scratch, count);
  Buffer<int32_t> rows(scratch, count);
  for_range(scratch.stream(), {count, kDetect}, RankScore{}, scores.view<const double>(),
            keys.view(), rows.view());
  sort_by_key(scratch, keys, rows, 64);
  const auto sorted = [&](std::string_view name) {
    const Tensor& own = outputs[name].features;
    const Dims shape{count, own.ndim() > 1 ? own.shape()[1] : 1};
    return rowwise::taken_rows(call.caller(), packed(scratch, own).reshape(shape), rows);
  };
  return {sorted("boxes"), sorted("scores").reshape({count}), sorted("labels").reshape({count})};
}

template <class Points>
Detections detect(const Context& context, const Network& network,
                  const std::shared_ptr<const nn::Model>& model, const Points& points) {
  if (!network.is_detector()) {
    const bool labels = network.scan() && !network.scan()->output.empty();
    fail(kDetect, "the network has no outputs 'boxes', 'scores' and 'labels'{}",
         labels ? ": it gives each point a class, so call label" : ", so it is no detector");
  }
  const ScanCall call(kDetect, context, network, model, /*keeps_scratch=*/true);
  const NetworkInput input = call.voxelizer(points).input();
  return best_first(call, nn::run(call.scratch(), call.model_for(input), input));
}

}  // namespace
}  // namespace scan

bool Network::is_detector() const {
  const nn::Graph& graph = model_->graph;
  const auto rows_of = [&](std::string_view name) -> const nn::RowsType* {
    const auto output = std::ranges::find(graph.outputs, name, &nn::GraphOutput::name);
    if (output == graph.outputs.end() || output->kind == OutputKind::kDense) return nullptr;
    if (output->row_shape && output->row_shape->size() > 1) return nullptr;
    return graph.type_if<nn::RowsType>(output->value);
  };
  const nn::RowsType* boxes = rows_of("boxes");
  const nn::RowsType* scores = rows_of("scores");
  const nn::RowsType* labels = rows_of("labels");
  if (boxes == nullptr || scores == nullptr || labels == nullptr) return false;
  const auto is_real = [](const nn::RowsType* rows) {
    return rows->is_real() || rows->dtype == DType::kFloat32 || rows->dtype == DType::kFloat64;
  };
  return is_real(boxes) && boxes->channels >= 7 && is_real(scores) && scores->channels == 1 &&
         labels->dtype == DType::kInt64 && labels->channels == 1 && scores->on == boxes->on &&
         labels->on == boxes->on;
}

Detections Network::detect(const Context& context, const Tensor& points) const {
  return scan::detect(context, *this, model_, points);
}

Detections Network::detect(const Context& context, const PointMessage& points) const {
  return scan::detect(context, *this, model_, points);
}

}  // namespace skerry
