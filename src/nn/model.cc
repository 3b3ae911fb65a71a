#include "nn/model.h"

#include <algorithm>
#include <utility>

#include "base/check.h"
#include "base/real.h"
#include "ops/conv/plan.h"
#include "simd/gemm.h"

namespace skerry::nn {
namespace {

DType checked_precision(std::string_view op, const Graph& graph, bool is_quantised,
                        std::optional<DType> asked) {
  if (is_quantised) {
    if (asked && *asked != DType::kInt8)
      fail(op, "is quantised, so its precision cannot be {}", name_of(*asked));
    return DType::kFloat32;
  }
  if (asked == DType::kInt8) fail(op, "is not in int8: calibrate it with quantized(samples) first");
  const DType precision = asked.value_or(graph.dtype);
  check_real(op, "precision", precision);
  return precision;
}

/// A CPU without instructions for halves would only widen them again, and could skip no zeros.
DType feature_dtype(const Device& device, DType precision) {
  const bool has_dot = precision == DType::kBFloat16 &&
                       simd::gemm_kernels<BFloat16>().multiply_rows_in_twos != nullptr;
  return device == cpu() && !has_dot ? sum_dtype(precision) : precision;
}

}  // namespace

Model::Model(const Context& context, std::string json, Graph parsed, const TensorSource& source,
             std::optional<DType> asked)
    : device(context.device()),
      graph_json(std::move(json)),
      graph(std::move(parsed)),
      is_quantised(std::ranges::any_of(graph.steps, &Step::is_integer)),
      precision(checked_precision(source.name, graph, is_quantised, asked)),
      tensors(context, graph, source, precision, feature_dtype(device, precision)),
      program(lower(context, graph, tensors, feature_dtype(device, precision))) {
  context.stream().synchronize();
}

std::shared_ptr<const Model> make_model(const Context& context, std::string json, Graph graph,
                                        const TensorSource& source,
                                        std::optional<DType> precision) {
  return std::make_shared<Model>(conv::building_context(context), std::move(json), std::move(graph),
                                 source, precision);
}

std::shared_ptr<const Model> make_model(const Context& context, std::string json,
                                        const Weights& weights) {
  const TensorSource source{
      weights.source(),
      [&](const std::string& name) {
        return TensorInfo{weights.at(name).dtype(), weights.at(name).shape()};
      },
      [&](const std::string& name) { return weights.at(name).to(Context()); }};
  Graph graph = parse_graph(json, source);
  return make_model(context, std::move(json), std::move(graph), source, {});
}

}  // namespace skerry::nn
