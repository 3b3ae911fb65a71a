#include "network/run/model.h"

#include <algorithm>
#include <utility>

#include "base/interrupt.h"
#include "network/ops/product.h"
#include "network/passes/passes.h"
#include "network/run/setup.h"
#include "ops/conv/plan.h"
#include "simd/gemm.h"
#include "skerry/runtime/parallel.h"

namespace skerry::nn {
namespace {

bool is_integer_product(const Node& node) {
  const auto* product = node.as<Product>();
  return product != nullptr && product->is_integer();
}

DType checked_precision(const Graph& graph, bool is_quantised, std::optional<DType> asked) {
  const std::string& op = graph.source;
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
DType dtype_between_steps(const Device& device, DType precision) {
  const bool has_dot = precision == DType::kBFloat16 &&
                       simd::gemm_kernels<BFloat16>().multiply_rows_in_twos != nullptr;
  return device == cpu() && !has_dot ? sum_dtype(precision) : precision;
}

Graph after_passes(Graph graph) {
  for (const Pass& pass : kPasses) graph = pass.apply(graph);
  return graph;
}

}  // namespace

Model::Model(const Context& caller, const Graph& given, const TensorSource& source,
             std::optional<DType> asked)
    : device(caller.device()),
      graph(drop_unused(given)),
      signature(signature_of(graph)),
      is_quantised(std::ranges::any_of(graph.nodes, is_integer_product)),
      precision(checked_precision(graph, is_quantised, asked)),
      feature_dtype(dtype_between_steps(device, precision)),
      program(after_passes(graph)),
      memory(plan_memory(program, feature_dtype)),
      tensors(precision),
      instructions(program.nodes.size()) {
  const Context context = conv::building_context(caller);
  TensorStore::Loader loader(tensors, context, source);
  const int workers = device == cpu() ? get_num_threads() : 1;
  parallel_for(std::ssize(instructions), 1, workers, [&](int64_t i, int64_t, int) {
    poll_interrupt();
    const Node& node = program.nodes[i];
    instructions[i] = {node.op->prepare({context, loader, feature_dtype, program, node}),
                       place_of("Network", node.name)};
  });
  if (device != cpu() && !graph.faintest.empty())
    faintest = Tensor::from_values(context, graph.faintest, {std::ssize(graph.faintest)});
  context.stream().synchronize();

  std::vector<bool> is_read_later(program.values.size());
  for (const GraphOutput& output : program.outputs) is_read_later[output.value] = true;
  for (size_t i = instructions.size(); i-- > 0;) {
    for (const ValueId input : program.nodes[i].inputs) {
      if (!is_read_later[input]) instructions[i].last_reads.push_back(input);
      is_read_later[input] = true;
    }
  }
  for (ValueId value = 0; value < std::ssize(program.values); ++value) {
    const auto* sites = program.type_if<SitesType>(value);
    const auto* list = program.type_if<ListType>(value);
    if ((sites != nullptr && sites->input.empty()) || (list != nullptr && list->input.empty()))
      counted.push_back(value);
  }
}

}  // namespace skerry::nn
