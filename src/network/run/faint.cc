#include "network/run/faint.h"

#include "base/real.h"
#include "network/passes/real_graph.h"
#include "skerry/dense/copy.h"
#include "skerry/dense/reductions.h"

namespace skerry::nn {
namespace {

/// A model may take its channels as they are, or bring each to one size. Either way can be faint.
bool is_fainter(const std::vector<double>& levels, const std::vector<double>& faintest) {
  double surplus = 0;
  double relative_surplus = 0;
  for (size_t c = 0; c < levels.size(); ++c) {
    surplus += levels[c] - faintest[c];
    if (faintest[c] > 0) relative_surplus += levels[c] / faintest[c] - 1;
  }
  return surplus < 0 || relative_surplus < 0;
}

std::shared_ptr<const Model> real_twin(const Context& context, const Model& model) {
  if (auto twin = model.real_twin.load()) return twin;
  const RealGraph real = real_graph(model.graph, model.tensors.unpack());
  // Threads that meet here each make one, which spares a lock that a fork could inherit.
  auto twin =
      std::make_shared<const Model>(context, real.graph, source_of(real.weights), DType::kFloat32);
  model.real_twin.store(twin);
  return twin;
}

}  // namespace

std::vector<double> levels_of(const Context& context, const Tensor& features) {
  const Tensor sums =
      linalg::vector_norm(context, features, 1, {Dims{0}}, sum_dtype(features.dtype()));
  std::vector<double> levels = astype(context, sums, DType::kFloat64).to_vector<double>();
  for (double& level : levels) level /= static_cast<double>(features.shape()[0]);
  return levels;
}

std::shared_ptr<const Model> model_for(const Context& context,
                                       const std::shared_ptr<const Model>& model,
                                       const NetworkInput& input, const Context* scratch) {
  const std::vector<double>& faintest = model->graph.faintest;
  if (faintest.empty() || context.device() != model->device) return model;
  check_input("Network", context, model->signature, input);
  const bool is_faint =
      input.features.size() > 0 &&
      is_fainter(levels_of(scratch != nullptr ? *scratch : context, input.features), faintest);
  return is_faint ? real_twin(context, *model) : model;
}

}  // namespace skerry::nn
