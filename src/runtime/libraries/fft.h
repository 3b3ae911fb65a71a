// What the FFT back ends implement. They see only packed arrays: fft.cc stages any others.
#pragma once

#include <cstdint>
#include <memory>

#include "skerry/base/dims.h"
#include "skerry/base/dtype.h"
#include "skerry/runtime/context.h"

namespace skerry::detail {

enum class FftDirection : uint8_t { kForward, kInverse };

struct FftShape {
  DType signal;
  Dims sizes;     ///< Up to 3, each positive.
  int64_t batch;  ///< Positive.

  bool is_real() const { return signal == DType::kFloat32 || signal == DType::kFloat64; }
};

class PackedFft {
 public:
  virtual ~PackedFft() = default;

  /// Queues the transform. The arrays are apart, and aligned to a whole complex number. Only the
  /// inverse to a real signal writes `input`.
  virtual void queue(const Context& context, FftDirection direction, void* input,
                     void* output) const = 0;
};

std::shared_ptr<const PackedFft> make_cpu_fft(const FftShape& shape);

/// Defined by cuda/fft.cc or no_cuda_libraries.cc.
std::shared_ptr<const PackedFft> make_cuda_fft(Device& device, const FftShape& shape);

}  // namespace skerry::detail
