// The CUDA platform of a build without CUDA.
#include "base/check.h"
#include "base/fork.h"
#include "runtime/backend.h"
#include "skerry/runtime/operation.h"

namespace skerry::detail {
namespace {

constexpr std::string_view kReason = "Skerry was built without CUDA (SKERRY_CUDA=ON adds it)";

class AbsentPlatform final : public Platform {
 public:
  std::string_view name() const override { return "cuda"; }
  int device_count() override { return 0; }
  std::string unavailable_reason() override { return std::string(kReason); }

 private:
  Device& existing_device(int /*ordinal*/) override { fail<DeviceError>("device", "{}", kReason); }
};

}  // namespace

Platform& cuda_platform() { return immortal<AbsentPlatform>(); }

// A file that nvcc compiled refers to these, though it reaches them only with a CUDA stream.

CurrentDevice::CurrentDevice(const Device& /*device*/) {}

CurrentDevice::~CurrentDevice() { static_cast<void>(previous_); }

void check_cuda(int status, std::string_view op) {
  if (status != 0) fail<DeviceError>(op, "CUDA error {}", status);
}

}  // namespace skerry::detail
