// What lies behind a `Module`.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "skerry/runtime/kernel.h"

namespace skerry::detail {

/// A kernel of a loaded module, which it keeps loaded.
class ModuleKernel {
 public:
  virtual ~ModuleKernel() = default;

  /// The shape is within the device's limits, and is not empty.
  virtual void launch(const Stream& stream, const LaunchShape& shape, void** arguments) const = 0;
};

/// One form of a module, on one device.
class LoadedModule {
 public:
  virtual ~LoadedModule() = default;

  /// Throws unless there is such a kernel and its parameters have these sizes.
  virtual std::shared_ptr<const ModuleKernel> find_kernel(
      const std::string& name, std::span<const size_t> parameter_bytes) = 0;

  virtual BufferView<const std::byte> find_variable(const std::string& name) = 0;
};

/// Defined by cuda/module.cc or no_modules.cc. Throws `DeviceError` if the driver refuses the code.
std::shared_ptr<LoadedModule> load_code(Device& device, const DeviceCode& code);

/// Those of `code` that run on a GPU of `compute_capability`, the best first.
std::vector<const DeviceCode*> usable_code(std::span<const DeviceCode> code,
                                           int compute_capability);

class ModuleImpl {
 public:
  ModuleImpl(std::vector<DeviceCode> code, CudaSource source)
      : code_(std::move(code)), source_(std::move(source)) {}

  /// Loads on first use. `op` is the kernel or variable that asks.
  LoadedModule& on(Device& device, std::string_view op);

 private:
  std::shared_ptr<LoadedModule> load_best(Device& device, std::string_view op) const;

  const std::vector<DeviceCode> code_;
  const CudaSource source_;
  std::mutex mutex_;
  std::map<const Device*, std::shared_ptr<LoadedModule>> loaded_;
};

}  // namespace skerry::detail
