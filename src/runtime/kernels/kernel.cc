// Picks the alternative of a kernel or a variable that suits a device.
#include "skerry/runtime/kernel.h"

#include "base/check.h"
#include "runtime/kernels/launch_shape.h"
#include "runtime/kernels/module.h"

namespace skerry::detail {
namespace {

using Form = UntypedKernel::Form;

Form choose_form(std::string_view op, const Device& device, const std::string& name, bool has_host,
                 bool has_compiled, const Module& module) {
  if (name.empty()) fail(op, "spec.name is empty");
  if (device.type() == DeviceType::kCpu) {
    if (!has_host) fail(op, "'{}' needs spec.host on the cpu, and has none", name);
    return Form::kHost;
  }
  if (has_compiled) return Form::kCompiled;
  if (module.impl() == nullptr) {
    fail(op, "'{}' needs spec.compiled or spec.module on {}, and has neither", name, device.name());
  }
  return Form::kModule;
}

BufferView<const std::byte> resolve(Device& device, const std::string& name,
                                    const UntypedSymbol& symbol) {
  const CurrentDevice current(device);
  void* address = nullptr;
  check_cuda(symbol.resolve(symbol.variable, &address), name);
  return {static_cast<const std::byte*>(address), symbol.bytes, device};
}

}  // namespace

UntypedKernel::UntypedKernel(Device& device, std::string name, bool has_host, bool has_compiled,
                             const Module& module, std::span<const size_t> parameter_bytes)
    : device_(&device),
      name_(std::move(name)),
      form_(choose_form("Kernel", device, name_, has_host, has_compiled, module)) {
  if (form_ == Form::kModule) {
    module_kernel_ = module.impl()->on(device, name_).find_kernel(name_, parameter_bytes);
  }
}

bool UntypedKernel::check_launch(const Stream& stream, const LaunchShape& shape) const {
  if (stream.device() != *device_) {
    fail(name_, "the kernel was loaded on {}, but stream '{}' is on {}", device_->name(),
         stream.name(), stream.device().name());
  }
  return check_launch_shape(name_, *device_, shape);
}

void UntypedKernel::launch_from_module(const Stream& stream, const LaunchShape& shape,
                                       void** arguments) const {
  module_kernel_->launch(stream, shape, arguments);
}

BufferView<const std::byte> find_symbol_bytes(Device& device, const std::string& name,
                                              BufferView<const std::byte> host,
                                              const UntypedSymbol& compiled, const Module& module,
                                              size_t element_bytes, size_t alignment) {
  constexpr std::string_view kOp = "find_symbol";
  const Form form =
      choose_form(kOp, device, name, host.data() != nullptr, compiled.variable != nullptr, module);
  BufferView<const std::byte> found = host;
  if (form == Form::kCompiled) found = resolve(device, name, compiled);
  if (form == Form::kModule) found = module.impl()->on(device, name).find_variable(name);
  if (found.device() != device) {
    fail(kOp, "spec.host of '{}' must be on the cpu, got {}", name, found.device().name());
  }
  if (found.size() % element_bytes != 0 ||
      reinterpret_cast<uintptr_t>(found.data()) % alignment != 0) {
    fail(kOp, "'{}' has {} bytes at {}, which are not whole, aligned elements of {} bytes", name,
         found.size(), fmt::ptr(found.data()), element_bytes);
  }
  return found;
}

}  // namespace skerry::detail
