// Kernels and device variables, each described once with its alternatives for every device.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "skerry/base/api.h"
#include "skerry/base/function.h"
#include "skerry/runtime/buffer.h"
#include "skerry/runtime/device.h"
#include "skerry/runtime/operation.h"
#include "skerry/runtime/stream.h"

namespace skerry {

struct Dim3 {
  int64_t x = 1;
  int64_t y = 1;
  int64_t z = 1;
};

struct LaunchShape {
  Dim3 grid;                 ///< Blocks. A zero extent skips the launch.
  Dim3 block;                ///< Threads in each block.
  int64_t shared_bytes = 0;  ///< Dynamic shared memory for each block.
};

/// A one-dimensional shape with a thread for each of `count` indices. If that is more than the
/// device's largest grid, it is that grid, so a kernel should loop with the grid's stride.
SKERRY_API LaunchShape launch_shape_for(const Device& device, int64_t count,
                                        int64_t threads_per_block = 256);

/// The block that one call of a host function computes, for all of the block's threads.
struct HostBlock {
  Dim3 index;
  LaunchShape shape;
  std::byte* shared;  ///< `shape.shared_bytes` of scratch, aligned to `kAlignment`.
};

enum class CodeFormat : uint8_t { kCubin, kPtx };

/// Compiled GPU code.
struct DeviceCode {
  CodeFormat format = CodeFormat::kPtx;
  int compute_capability = 0;  ///< What it was compiled for: 10 × major + minor.
  std::string bytes;
};

struct CudaSource {
  std::string text;
  std::vector<std::string> options = {};  ///< For NVRTC, such as "-DWIDTH=4".
};

/// Compiles with NVRTC, which needs no GPU. A `ValueError` carries the compiler's log.
SKERRY_API DeviceCode compile_cuda(const CudaSource& source, CodeFormat format,
                                   int compute_capability);

namespace detail {
class ModuleImpl;
}

/// A shared handle on forms of one piece of GPU code, loaded once on each device that needs it: the
/// closest cubin, else the closest PTX, else the source. It stays loaded while a handle or a
/// `Kernel` of it lives. The last of those to go waits for the devices that it was loaded on.
class SKERRY_API Module {
 public:
  Module() = default;
  explicit Module(std::vector<DeviceCode> code, CudaSource source = {});
  explicit Module(CudaSource source) : Module({}, std::move(source)) {}

  /// For back ends. Null if there is no code.
  detail::ModuleImpl* impl() const { return impl_.get(); }

 private:
  std::shared_ptr<detail::ModuleImpl> impl_;
};

namespace detail {

// A program and Skerry each have a CUDA runtime, and only the program's knows the program's kernels
// and variables. So these carry a function from the program's file. It returns a `cudaError_t`.

template <class... Params>
struct CompiledKernel {
  void (*entry)(Params...) = nullptr;
  int (*launch)(void (*entry)(Params...), const LaunchShape&, void* stream, Params...) = nullptr;
};

struct UntypedSymbol {
  const void* variable = nullptr;
  int64_t bytes = 0;
  int (*resolve)(const void* variable, void** address) = nullptr;
};

template <class Element>
struct CompiledSymbol {
  UntypedSymbol untyped;
};

}  // namespace detail

/// One kernel with parameters `Params`. Give any of the alternatives: the CPU takes `host`, and a
/// GPU takes `compiled`, else `module`.
template <class... Params>
struct KernelSpec {
  /// Shown by errors and diagnostics. In `module` it names an `extern "C"` kernel.
  std::string name;

  /// Called once for each block, from several threads at a time.
  std::function<void(const HostBlock&, Params...)> host = {};

  /// From `cuda::compiled_in`, in skerry/cuda/compiled_in.cuh.
  detail::CompiledKernel<Params...> compiled = {};

  Module module = {};
};

/// One variable with elements `T`. A device chooses as it does in a `KernelSpec`, so give a
/// variable the alternatives that its kernels have.
template <class T>
struct SymbolSpec {
  std::string name;
  BufferView<T> host = {};
  detail::CompiledSymbol<std::remove_const_t<T>> compiled = {};
  Module module = {};
};

namespace detail {

class ModuleKernel;

/// The part of a `Kernel` that does not depend on its parameters' types.
class SKERRY_API UntypedKernel {
 public:
  enum class Form : uint8_t { kHost, kCompiled, kModule };

  UntypedKernel(Device& device, std::string name, bool has_host, bool has_compiled,
                const Module& module, std::span<const size_t> parameter_bytes);

  Device& device() const { return *device_; }
  const std::string& name() const { return name_; }
  Form form() const { return form_; }

  /// Throws unless the launch is legal. Returns whether it has any blocks.
  bool check_launch(const Stream& stream, const LaunchShape& shape) const;

  void launch_from_module(const Stream& stream, const LaunchShape& shape, void** arguments) const;

 private:
  Device* device_;
  std::string name_;
  Form form_ = Form::kHost;
  std::shared_ptr<const ModuleKernel> module_kernel_;
};

SKERRY_API void run_blocks(const LaunchShape& shape, FunctionRef<void(const HostBlock&)> body);

SKERRY_API BufferView<const std::byte> find_symbol_bytes(Device& device, const std::string& name,
                                                         BufferView<const std::byte> host,
                                                         const UntypedSymbol& compiled,
                                                         const Module& module, size_t element_bytes,
                                                         size_t alignment);

/// What a launch takes for a parameter: a view for a pointer, or else the value.
template <class Param>
using ArgumentFor =
    std::conditional_t<std::is_pointer_v<Param>, BufferView<std::remove_pointer_t<Param>>, Param>;

/// The braces refuse narrowing.
template <class Given, class Param>
concept PassesAs = std::is_convertible_v<Given, ArgumentFor<Param>> &&
                   requires { ArgumentFor<Param>{std::declval<Given>()}; };

}  // namespace detail

/// A kernel that is ready on one device. Any thread may launch it, and it may go before its
/// launches are done.
template <class... Params>
class Kernel {
 public:
  /// Throws, saying what is missing, if no alternative runs on `device`.
  Kernel(Device& device, const KernelSpec<Params...>& spec)
      : untyped_(device, spec.name, spec.host != nullptr, spec.compiled.entry != nullptr,
                 spec.module, std::array<size_t, sizeof...(Params)>{sizeof(Params)...}),
        host_(std::make_shared<const HostFunction>(spec.host)),
        compiled_(spec.compiled) {}

  Device& device() const { return untyped_.device(); }

  /// Queues the kernel. A pointer parameter takes a `Buffer` or a `BufferView`, which the race
  /// check sees as read if the pointer is to constants and as written otherwise. Any other takes a
  /// value that converts without narrowing.
  template <class... Args>
    requires(sizeof...(Args) == sizeof...(Params)) && (detail::PassesAs<Args, Params> && ...)
  void launch(const Stream& stream, const LaunchShape& shape, Args&&... args) const {
    announce_and_queue(stream, shape, std::forward<Args>(args)...);
  }

 private:
  using Form = detail::UntypedKernel::Form;
  using HostFunction = std::function<void(const HostBlock&, Params...)>;

  void announce_and_queue(const Stream& stream, const LaunchShape& shape,
                          detail::ArgumentFor<Params>... arguments) const {
    if (!untyped_.check_launch(stream, shape)) return;
    const std::array<Access, sizeof...(Params)> accesses{
        detail::declare_argument(stream, untyped_.name(), arguments)...};
    const Operation operation(stream, untyped_.name(), accesses);
    queue(stream, shape, detail::lower_argument(arguments)...);
  }

  void queue(const Stream& stream, const LaunchShape& shape, Params... params) const {
    if (untyped_.form() == Form::kHost) {
      detail::enqueue(stream, [host = host_, shape, params...] {
        detail::run_blocks(shape, [&](const HostBlock& block) { (*host)(block, params...); });
      });
    } else if (untyped_.form() == Form::kCompiled) {
      const detail::CurrentDevice current(device());
      detail::check_cuda(compiled_.launch(compiled_.entry, shape, stream.native(), params...),
                         untyped_.name());
    } else {
      void* addresses[] = {static_cast<void*>(&params)..., nullptr};
      untyped_.launch_from_module(stream, shape, addresses);
    }
  }

  detail::UntypedKernel untyped_;
  std::shared_ptr<const HostFunction> host_;
  detail::CompiledKernel<Params...> compiled_;
};

/// The whole variable on `device`. A view into a module is valid while the module stays loaded.
template <class T>
BufferView<T> find_symbol(Device& device, const SymbolSpec<T>& spec) {
  const BufferView<const std::byte> found =
      detail::find_symbol_bytes(device, spec.name, spec.host.as_const().as_bytes(),
                                spec.compiled.untyped, spec.module, sizeof(T), alignof(T));
  return {reinterpret_cast<T*>(const_cast<std::byte*>(found.data())),
          found.size() / int64_t{sizeof(T)}, device};
}

}  // namespace skerry
