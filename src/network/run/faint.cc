#include "network/run/faint.h"

#include "base/real.h"
#include "network/passes/real_graph.h"
#include "skerry/dense/copy.h"
#include "skerry/dense/elementwise.h"
#include "skerry/dense/reductions.h"
#include "skerry/runtime/for_range.h"
#include "tensor/operands.h"

namespace skerry::nn {
namespace {

/// A model may take its channels as they are, or bring each to one size. Either way can be faint.
SKERRY_HOST_DEVICE bool is_fainter(const double* sums, int64_t rows, const double* faintest,
                                   int64_t channels) {
  double surplus = 0;
  double relative_surplus = 0;
  for (int64_t c = 0; c < channels && rows > 0; ++c) {
    const double level = sums[c] / static_cast<double>(rows);
    surplus += level - faintest[c];
    if (faintest[c] > 0) relative_surplus += level / faintest[c] - 1;
  }
  return surplus < 0 || relative_surplus < 0;
}

struct CheckFaintness {
  SKERRY_HOST_DEVICE void operator()(int64_t /*i*/, const double* sums, const int64_t* rows,
                                     const double* faintest) const {
    if (is_fainter(sums, *rows, faintest, channels)) *verdict = kFaint;
  }

  int64_t channels;
  int64_t* verdict;
};

/// float64, for each channel.
Tensor summed_magnitudes(const Context& context, const Tensor& features) {
  return astype(context,
                linalg::vector_norm(context, features, 1, {Dims{0}}, sum_dtype(features.dtype())),
                DType::kFloat64);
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
  std::vector<double> levels = summed_magnitudes(context, features).to_vector<double>();
  for (double& level : levels) level /= static_cast<double>(features.shape()[0]);
  return levels;
}

std::shared_ptr<const Model> model_for(const Context& context,
                                       const std::shared_ptr<const Model>& model,
                                       const NetworkInput& input, const Context* scratch) {
  const std::vector<double>& faintest = model->graph.faintest;
  if (faintest.empty() || context.device() != model->device) return model;
  check_input("Network", context, model->signature, input);
  const auto sums = summed_magnitudes(scratch != nullptr ? *scratch : context, input.features)
                        .to_vector<double>();
  const bool is_faint =
      is_fainter(sums.data(), input.features.shape()[0], faintest.data(), std::ssize(faintest));
  return is_faint ? real_twin(context, *model) : model;
}

void queue_faint_check(const Context& context, const Tensor& faintest, const NetworkInput& input,
                       int64_t* verdict) {
  const Tensor is_site = not_equal(context, input.coords.slice(1, {0, 1}), -1);
  const Tensor sums = summed_magnitudes(context, where(context, is_site, input.features, 0));
  const Tensor sites = sum(context, is_site);
  const TensorOperation operation(context.stream(), "Network.enqueue", {&faintest}, {});
  for_range(context.stream(), {1, "check faintness"}, CheckFaintness{faintest.size(), verdict},
            sums.view<const double>(), sites.view<const int64_t>(), faintest.view<const double>());
}

}  // namespace skerry::nn
