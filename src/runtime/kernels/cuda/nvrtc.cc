// Compiles CUDA source at run time.
#include <cuda_runtime_api.h>
#include <nvrtc.h>

#include <algorithm>

#include "base/check.h"
#include "runtime/libraries/shared_library.h"
#include "skerry/runtime/kernel.h"

namespace skerry {
namespace {

constexpr std::string_view kOp = "compile_cuda";

struct Nvrtc {
  const detail::SharedLibrary library{
      kOp, fmt::format("libnvrtc.so.{}", CUDART_VERSION / 1000),
      fmt::format("NVRTC from the CUDA {} toolkit", CUDART_VERSION / 1000)};
  SKERRY_IMPORT(library, nvrtcCompileProgram);
  SKERRY_IMPORT(library, nvrtcCreateProgram);
  SKERRY_IMPORT(library, nvrtcDestroyProgram);
  SKERRY_IMPORT(library, nvrtcGetCUBIN);
  SKERRY_IMPORT(library, nvrtcGetCUBINSize);
  SKERRY_IMPORT(library, nvrtcGetErrorString);
  SKERRY_IMPORT(library, nvrtcGetNumSupportedArchs);
  SKERRY_IMPORT(library, nvrtcGetPTX);
  SKERRY_IMPORT(library, nvrtcGetPTXSize);
  SKERRY_IMPORT(library, nvrtcGetProgramLog);
  SKERRY_IMPORT(library, nvrtcGetProgramLogSize);
  SKERRY_IMPORT(library, nvrtcGetSupportedArchs);
};

const Nvrtc& nvrtc() {
  static const Nvrtc api;
  return api;
}

void check(nvrtcResult result) {
  if (result != NVRTC_SUCCESS) fail<DeviceError>(kOp, "{}", nvrtc().nvrtcGetErrorString(result));
}

void check_architecture(int compute_capability) {
  int count = 0;
  check(nvrtc().nvrtcGetNumSupportedArchs(&count));
  std::vector<int> supported(count);
  check(nvrtc().nvrtcGetSupportedArchs(supported.data()));
  if (std::ranges::count(supported, compute_capability) == 0) {
    fail(kOp, "compute_capability must be one of {}, got {}", supported, compute_capability);
  }
}

class Program {
 public:
  explicit Program(const std::string& text) {
    check(nvrtc().nvrtcCreateProgram(&program_, text.c_str(), "source.cu", 0, nullptr, nullptr));
  }

  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program() { nvrtc().nvrtcDestroyProgram(&program_); }

  void compile(const std::vector<const char*>& options) const {
    const nvrtcResult result =
        nvrtc().nvrtcCompileProgram(program_, static_cast<int>(options.size()), options.data());
    if (result == NVRTC_SUCCESS) return;
    const std::string log = text(nvrtc().nvrtcGetProgramLogSize, nvrtc().nvrtcGetProgramLog);
    if (result == NVRTC_ERROR_COMPILATION || result == NVRTC_ERROR_INVALID_OPTION) {
      fail(kOp, "source does not compile:\n{}", log);
    }
    fail<DeviceError>(kOp, "{}:\n{}", nvrtc().nvrtcGetErrorString(result), log);
  }

  std::string ptx() const { return text(nvrtc().nvrtcGetPTXSize, nvrtc().nvrtcGetPTX); }
  std::string cubin() const { return bytes(nvrtc().nvrtcGetCUBINSize, nvrtc().nvrtcGetCUBIN); }

 private:
  using GetSize = nvrtcResult (*)(nvrtcProgram, size_t*);
  using GetBytes = nvrtcResult (*)(nvrtcProgram, char*);

  std::string bytes(GetSize get_size, GetBytes get_bytes) const {
    size_t size = 0;
    check(get_size(program_, &size));
    std::string result(size, '\0');
    if (size > 0) check(get_bytes(program_, result.data()));
    return result;
  }

  /// NVRTC counts the terminator.
  std::string text(GetSize get_size, GetBytes get_bytes) const {
    std::string result = bytes(get_size, get_bytes);
    if (result.ends_with('\0')) result.pop_back();
    return result;
  }

  nvrtcProgram program_ = nullptr;
};

}  // namespace

DeviceCode compile_cuda(const CudaSource& source, CodeFormat format, int compute_capability) {
  check_architecture(compute_capability);
  const bool ptx = format == CodeFormat::kPtx;
  const std::string architecture =
      fmt::format("--gpu-architecture={}_{}", ptx ? "compute" : "sm", compute_capability);
  std::vector<const char*> options{architecture.c_str()};
  for (const std::string& option : source.options) options.push_back(option.c_str());

  const Program program(source.text);
  program.compile(options);
  DeviceCode code{format, compute_capability, ptx ? program.ptx() : program.cubin()};
  if (code.bytes.empty()) fail(kOp, "options {} leave no code of this format", source.options);
  return code;
}

}  // namespace skerry
