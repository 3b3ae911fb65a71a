// Transforms through cuFFT.
#include <cuda_runtime_api.h>
#include <cufft.h>

#include <mutex>
#include <optional>
#include <vector>

#include "base/check.h"
#include "runtime/cuda/calls.h"
#include "runtime/cuda/cleanup.h"
#include "runtime/libraries/fft.h"
#include "runtime/libraries/shared_library.h"
#include "runtime/libraries/workspace.h"
#include "skerry/runtime/operation.h"

namespace skerry::detail {
namespace {

constexpr std::string_view kOp = "FftPlan";

struct Cufft {
  const SharedLibrary library{kOp, fmt::format("libcufft.so.{}", CUFFT_VER_MAJOR),
                              fmt::format("cuFFT from the CUDA {} toolkit", CUDART_VERSION / 1000)};
  SKERRY_IMPORT(library, cufftCreate);
  SKERRY_IMPORT(library, cufftDestroy);
  SKERRY_IMPORT(library, cufftExecC2C);
  SKERRY_IMPORT(library, cufftExecC2R);
  SKERRY_IMPORT(library, cufftExecD2Z);
  SKERRY_IMPORT(library, cufftExecR2C);
  SKERRY_IMPORT(library, cufftExecZ2D);
  SKERRY_IMPORT(library, cufftExecZ2Z);
  SKERRY_IMPORT(library, cufftMakePlanMany64);
  SKERRY_IMPORT(library, cufftSetAutoAllocation);
  SKERRY_IMPORT(library, cufftSetStream);
  SKERRY_IMPORT(library, cufftSetWorkArea);
};

const Cufft& cufft() {
  static const Cufft api;
  return api;
}

void check(cufftResult result, std::string_view call) {
  if (result == CUFFT_ALLOC_FAILED) fail<MemoryError>(kOp, "{} is out of memory", call);
  if (result != CUFFT_SUCCESS) {
    fail<DeviceError>(kOp, "{} failed with cufftResult {}", call, static_cast<int>(result));
  }
}

cufftType type_of(DType signal, FftDirection direction) {
  const bool forward = direction == FftDirection::kForward;
  if (signal == DType::kFloat32) return forward ? CUFFT_R2C : CUFFT_C2R;
  if (signal == DType::kFloat64) return forward ? CUFFT_D2Z : CUFFT_Z2D;
  return signal == DType::kComplex64 ? CUFFT_C2C : CUFFT_Z2Z;
}

/// Owns a cuFFT handle, so that a plan that fails half-way still gives it back.
class Handle {
 public:
  explicit Handle(const Device& device) : device_(device) {
    check(cufft().cufftCreate(&handle_), "cufftCreate");
  }

  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

  ~Handle() {
    release_on(device_, [handle = handle_] {
      const cudaError_t status = cudaDeviceSynchronize();  // Queued work reads the plan's tables.
      cufft().cufftDestroy(handle);
      return status;
    });
  }

  operator cufftHandle() const { return handle_; }

 private:
  const Device& device_;
  cufftHandle handle_ = 0;
};

/// One kind of transform. The device is current in every call.
class Plan {
 public:
  Plan(const Device& device, const FftShape& shape, cufftType type) : handle_(device), type_(type) {
    std::vector<long long> sizes(shape.sizes.begin(), shape.sizes.end());
    check(cufft().cufftSetAutoAllocation(handle_, 0), "cufftSetAutoAllocation");
    // Without embeddings, cuFFT takes both arrays as packed and ignores the strides.
    check(
        cufft().cufftMakePlanMany64(handle_, static_cast<int>(sizes.size()), sizes.data(), nullptr,
                                    1, 1, nullptr, 1, 1, type, shape.batch, &workspace_bytes_),
        "cufftMakePlanMany64");
  }

  void queue(const Context& context, FftDirection direction, void* input, void* output) const {
    Workspace workspace(context, workspace_bytes_);
    const std::lock_guard lock(mutex_);
    check(cufft().cufftSetStream(handle_, cuda_handle(context.stream())), "cufftSetStream");
    if (workspace_bytes_ > 0) {
      check(cufft().cufftSetWorkArea(handle_, workspace.data()), "cufftSetWorkArea");
    }
    check(execute(direction, input, output), "cufftExec");
  }

 private:
  template <class In, class Out, class... Sign>
  cufftResult call(cufftResult (*function)(cufftHandle, In*, Out*, Sign...), void* input,
                   void* output, Sign... sign) const {
    return function(handle_, static_cast<In*>(input), static_cast<Out*>(output), sign...);
  }

  cufftResult execute(FftDirection direction, void* input, void* output) const {
    const int sign = direction == FftDirection::kForward ? CUFFT_FORWARD : CUFFT_INVERSE;
    if (type_ == CUFFT_R2C) return call(cufft().cufftExecR2C, input, output);
    if (type_ == CUFFT_C2R) return call(cufft().cufftExecC2R, input, output);
    if (type_ == CUFFT_D2Z) return call(cufft().cufftExecD2Z, input, output);
    if (type_ == CUFFT_Z2D) return call(cufft().cufftExecZ2D, input, output);
    if (type_ == CUFFT_C2C) return call(cufft().cufftExecC2C, input, output, sign);
    return call(cufft().cufftExecZ2Z, input, output, sign);
  }

  const Handle handle_;
  const cufftType type_;
  size_t workspace_bytes_ = 0;
  mutable std::mutex mutex_;  // The stream and the workspace are state of the handle.
};

class CudaFft final : public PackedFft {
 public:
  CudaFft(const Device& device, const FftShape& shape)
      : forward_(device, shape, type_of(shape.signal, FftDirection::kForward)) {
    if (shape.is_real()) {
      real_inverse_.emplace(device, shape, type_of(shape.signal, FftDirection::kInverse));
    }
  }

  void queue(const Context& context, FftDirection direction, void* input,
             void* output) const override {
    const CurrentDevice current(context.device());
    const Plan& plan =
        direction == FftDirection::kInverse && real_inverse_ ? *real_inverse_ : forward_;
    plan.queue(context, direction, input, output);
  }

 private:
  Plan forward_;  // For complex signals, the inverse too.
  std::optional<Plan> real_inverse_;
};

}  // namespace

std::shared_ptr<const PackedFft> make_cuda_fft(Device& device, const FftShape& shape) {
  const CurrentDevice current(device);
  return std::make_shared<CudaFft>(device, shape);
}

}  // namespace skerry::detail
