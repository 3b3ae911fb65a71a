// Plans a pattern on the GPU that holds its indices, so that they never cross to the host.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "ops/attention/layout.h"
#include "ops/attention/runs.h"
#include "ops/platform.h"
#include "skerry/base/dims.h"
#include "skerry/tensor.h"

namespace skerry::attention {

struct PatternShape {
  Dims batch;
  int64_t members;
  int64_t rows;
  int64_t columns;
};

/// The arguments of a builder of `Pattern`, whose shapes and dtypes have been checked.
struct PatternIndices {
  enum class Form : uint8_t { kEdges, kCsr, kRanges };

  Form form;
  const Tensor& first;   ///< Rows, offsets or starts.
  const Tensor& second;  ///< Columns, or ends.
};

/// Marks the end of the work that makes a part of a plan.
class Readiness {
 public:
  Readiness() = default;
  explicit Readiness(const Context& context)
      : event_(context.device() == cpu() ? Event() : context.stream().record()) {}

  /// Holds back the stream, and not the host.
  void wait(const Context& context) const {
    if (!event_.is_done()) context.stream().wait(event_);
  }

 private:
  Event event_;
};

class GpuPlan {
 public:
  virtual ~GpuPlan() = default;

  virtual const Device& device() const = 0;
  virtual const EntryOrder& order() const = 0;
  virtual const Layout& layout(const Context& context, Lines lines, Engines engines) const = 0;

  /// For other devices.
  virtual Runs download() const = 0;
};

/// Waits once, for a few counts. Gives null if the pattern has no rows, columns or indices, or if
/// an index is wrong: the host's planner then names the fault.
std::unique_ptr<const GpuPlan> plan_on_gpu(OnCuda, std::string_view op, const Context&,
                                           const PatternShape&, const PatternIndices&);

inline std::unique_ptr<const GpuPlan> plan_on_gpu(OnCpu /*on*/, std::string_view /*op*/,
                                                  const Context& /*context*/,
                                                  const PatternShape& /*shape*/,
                                                  const PatternIndices& /*indices*/) {
  return nullptr;
}

}  // namespace skerry::attention
