// Loads PTX and cubins through the CUDA runtime, and launches their kernels.
#include <cuda_runtime_api.h>

#include <utility>

#include "base/check.h"
#include "runtime/cuda/calls.h"
#include "runtime/cuda/cleanup.h"
#include "runtime/kernels/module.h"
#include "skerry/runtime/operation.h"

namespace skerry::detail {
namespace {

dim3 narrow(const Dim3& extents) {
  return {static_cast<unsigned>(extents.x), static_cast<unsigned>(extents.y),
          static_cast<unsigned>(extents.z)};
}

std::vector<size_t> parameter_bytes_of(cudaKernel_t kernel, const std::string& name) {
  std::vector<size_t> sizes;
  while (true) {
    size_t offset = 0;
    size_t bytes = 0;
    const cudaError_t status = cudaFuncGetParamInfo(kernel, sizes.size(), &offset, &bytes);
    if (absorb_cuda_error(status, cudaErrorInvalidValue)) return sizes;  // Past the last one.
    check_cuda(status, name);
    sizes.push_back(bytes);
  }
}

class CudaModuleKernel final : public ModuleKernel {
 public:
  /// `device` is current.
  CudaModuleKernel(std::shared_ptr<const LoadedModule> module, const Device& device,
                   cudaKernel_t kernel, std::string name)
      : module_(std::move(module)), kernel_(kernel), name_(std::move(name)) {
    cudaFuncAttributes attributes{};
    check_cuda(cudaFuncGetAttributes(&attributes, kernel_), name_);
    max_threads_ = attributes.maxThreadsPerBlock;
    max_shared_bytes_ = static_cast<int>(device.description().shared_bytes_per_block -
                                         static_cast<int64_t>(attributes.sharedSizeBytes));
    // Past 48 KiB a kernel must opt in. Doing so once leaves launches no state to share.
    check_cuda(cudaKernelSetAttributeForDevice(kernel_, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                               max_shared_bytes_, device.ordinal()),
               name_);
  }

  void launch(const Stream& stream, const LaunchShape& shape, void** arguments) const override {
    const int64_t threads = shape.block.x * shape.block.y * shape.block.z;
    if (threads > max_threads_) {
      fail(name_, "block must have at most {} threads for this kernel, got {}", max_threads_,
           threads);
    }
    if (shape.shared_bytes > max_shared_bytes_) {
      fail(name_, "shared_bytes must be at most {} for this kernel, got {}", max_shared_bytes_,
           shape.shared_bytes);
    }
    const CurrentDevice current(stream.device());
    check_cuda(cudaLaunchKernel(kernel_, narrow(shape.grid), narrow(shape.block), arguments,
                                shape.shared_bytes, cuda_handle(stream)),
               name_);
  }

 private:
  std::shared_ptr<const LoadedModule> module_;
  cudaKernel_t kernel_;
  std::string name_;
  int max_threads_ = 0;
  int max_shared_bytes_ = 0;
};

class CudaModule final : public LoadedModule, public std::enable_shared_from_this<CudaModule> {
 public:
  CudaModule(Device& device, std::string bytes) : device_(device), bytes_(std::move(bytes)) {
    check_cuda(
        cudaLibraryLoadData(&library_, bytes_.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0),
        "cudaLibraryLoadData");
  }

  // One wait here spares an event after every launch, and covers copies to the variables too.
  ~CudaModule() override {
    release_on(device_, [library = library_, bytes = std::move(bytes_)] {
      const cudaError_t status = cudaDeviceSynchronize();
      return status == cudaSuccess ? cudaLibraryUnload(library) : status;
    });
  }

  /// Loading is lazy, so bad code may show only when a kernel is first needed on the device.
  void force_load() const {
    unsigned count = 0;
    check_cuda(cudaLibraryGetKernelCount(&count, library_), "cudaLibraryGetKernelCount");
    if (count == 0) return;
    cudaKernel_t kernel = nullptr;
    check_cuda(cudaLibraryEnumerateKernels(&kernel, 1, library_), "cudaLibraryEnumerateKernels");
    cudaFuncAttributes attributes{};
    check_cuda(cudaFuncGetAttributes(&attributes, kernel), "cudaFuncGetAttributes");
  }

  std::shared_ptr<const ModuleKernel> find_kernel(
      const std::string& name, std::span<const size_t> parameter_bytes) override {
    const CurrentDevice current(device_);
    cudaKernel_t kernel = nullptr;
    check_found(cudaLibraryGetKernel(&kernel, library_, name.c_str()), "Kernel", name);
    const std::vector<size_t> actual = parameter_bytes_of(kernel, name);
    if (actual != std::vector(parameter_bytes.begin(), parameter_bytes.end())) {
      fail("Kernel", "'{}' has parameters of {} bytes in the module, but of {} in the spec", name,
           actual, parameter_bytes);
    }
    return std::make_shared<CudaModuleKernel>(shared_from_this(), device_, kernel, name);
  }

  BufferView<const std::byte> find_variable(const std::string& name) override {
    const CurrentDevice current(device_);
    void* address = nullptr;
    size_t bytes = 0;
    check_found(cudaLibraryGetGlobal(&address, &bytes, library_, name.c_str()), "find_symbol",
                name);
    return {static_cast<const std::byte*>(address), static_cast<int64_t>(bytes), device_};
  }

 private:
  static void check_found(cudaError_t status, std::string_view op, const std::string& name) {
    if (absorb_cuda_error(status, cudaErrorSymbolNotFound)) {
      fail(op, "the module has no '{}'; declare it extern \"C\", or give its mangled name", name);
    }
    check_cuda(status, op);
  }

  Device& device_;
  std::string bytes_;  // A lazy load may read them later.
  cudaLibrary_t library_ = nullptr;
};

}  // namespace

std::shared_ptr<LoadedModule> load_code(Device& device, const DeviceCode& code) {
  const CurrentDevice current(device);
  auto module = std::make_shared<CudaModule>(device, code.bytes);
  module->force_load();
  return module;
}

}  // namespace skerry::detail
