// The steps between codes are fixed, so int8's relative error grows as its input gets fainter.
#pragma once

#include <memory>
#include <vector>

#include "network/run/model.h"

namespace skerry::nn {

/// The mean magnitude of each channel, for features with rows. Waits.
std::vector<double> levels_of(const Context& context, const Tensor& features);

/// The model itself, or its twin with real features if the input is below its `faintest`. The twin
/// lasts, so its memory is never that of `scratch`.
std::shared_ptr<const Model> model_for(const Context& context,
                                       const std::shared_ptr<const Model>& model,
                                       const NetworkInput& input, const Context* scratch = nullptr);

/// For a model with a `faintest` on its device. Sets `verdict` to `kFaint` if the rows that are not
/// padding are below it. It does not wait.
void queue_faint_check(const Context& context, const Tensor& faintest, const NetworkInput& input,
                       int64_t* verdict);

/// Above any capacity, so that the outputs become NaN.
inline constexpr int64_t kFaint = INT64_MAX;

}  // namespace skerry::nn
