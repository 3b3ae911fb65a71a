// PTX, cubins and source. Choosing and compiling need no GPU; loading needs a real one.
#include "runtime/kernels/module.h"

#include <string>
#include <vector>

#include "skerry/runtime/transfer.h"
#include "support/devices.h"
#include "support/errors.h"

namespace skerry::testing {
namespace {

using enum CodeFormat;

const CudaSource kSource{R"(
  __device__ int offsets[3] = {5, 6, 7};
  extern "C" __global__ void shift(int* values, long long size) {
    const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < size) values[i] += GAIN * offsets[1];
  })",
                         {"-DGAIN=2"}};

KernelSpec<int*, int64_t> shift_in(const Module& module) {
  return {.name = "shift", .module = module};
}

TEST(Module, RanksTheCodeThatRunsOnAGpu) {
  const std::vector<DeviceCode> code{{kPtx, 75, "a"},   {kCubin, 80, "b"}, {kCubin, 86, "c"},
                                     {kCubin, 75, "d"}, {kPtx, 90, "e"},   {kPtx, 80, "f"}};
  const auto ranked = [&](int compute_capability) {
    std::string order;
    for (const DeviceCode* form : detail::usable_code(code, compute_capability))
      order += form->bytes;
    return order;
  };
  EXPECT_EQ(ranked(70), "");
  EXPECT_EQ(ranked(80), "bfa");
  EXPECT_EQ(ranked(89), "cbfa");
  EXPECT_EQ(ranked(120), "efa");
}

TEST(Module, RefusesMalformedCode) {
  const auto module_of = [](const DeviceCode& code) { return Module(std::vector{code}); };
  EXPECT_ERROR(ValueError, "code[0].bytes is empty", module_of({kPtx, 80, ""}));
  EXPECT_ERROR(ValueError, "10 * major + minor, got 8", module_of({kPtx, 8, "text"}));
  EXPECT_ERROR(ValueError, "not a whole cubin", module_of({kCubin, 80, std::string(99, 'x')}));
}

TEST(Module, SaysWhyNothingLoads) {
  if (find_platform("cuda").device_count() == 0) GTEST_SKIP() << "no GPU";
  const Module module(std::vector<DeviceCode>{{kPtx, 990, "text"}});
  EXPECT_ERROR(DeviceError, "the PTX for compute_990 does not run on it; there is no source",
               Kernel(find_device("cuda"), shift_in(module)));
}

#ifndef SKERRY_HAS_MODULES

TEST(Module, NeedsACudaBuild) {
  EXPECT_ERROR(DeviceError, "SKERRY_CUDA=ON", compile_cuda(kSource, kPtx, 80));
  if (find_platform("cuda").device_count() == 0) return;
  const Module module(std::vector<DeviceCode>{{kPtx, 75, "text"}});
  EXPECT_ERROR(DeviceError, "SKERRY_CUDA=ON", Kernel(find_device("cuda"), shift_in(module)));
}

#else

TEST(CompileCuda, MakesPtxForTheStatedArchitecture) {
  const DeviceCode code = compile_cuda(kSource, kPtx, 86);
  EXPECT_EQ(code.compute_capability, 86);
  EXPECT_THAT(code.bytes, ::testing::HasSubstr(".target sm_86"));
  EXPECT_THAT(code.bytes, ::testing::HasSubstr(".entry shift"));
  EXPECT_EQ(code.bytes.find('\0'), std::string::npos);
}

TEST(CompileCuda, MakesACubinThatAModuleTakesOnlyWhole) {
  for (const int compute_capability : {75, 120}) {
    std::vector code{compile_cuda(kSource, kCubin, compute_capability)};
    EXPECT_NO_THROW(Module{code});
    code[0].bytes.resize(code[0].bytes.size() - 8);
    EXPECT_ERROR(ValueError, "not a whole cubin", Module(code));
  }
}

TEST(CompileCuda, ErrorsCarryTheLog) {
  EXPECT_ERROR(ValueError, "source.cu(5): error: identifier \"GAIN\" is undefined",
               compile_cuda({kSource.text}, kPtx, 80));
  EXPECT_ERROR(ValueError, "--no-such-option", compile_cuda({"", {"--no-such-option"}}, kPtx, 80));
  EXPECT_ERROR(ValueError, "compute_capability must be one of", compile_cuda(kSource, kCubin, 81));
}

class ModuleOnGpu : public ::testing::Test {
 protected:
  void SetUp() override {
    if (find_platform("cuda").device_count() == 0) GTEST_SKIP() << "no GPU";
  }

  static Device& gpu() { return find_device("cuda"); }

  // Takes the last handle, and drops it while the launch may still be queued.
  static void expect_shift(Module module) {
    const Stream stream(gpu());
    Buffer<int> values = Buffer<int>::zeros(stream, 3);
    const BufferView<int> offsets =
        find_symbol(gpu(), SymbolSpec<int>{.name = "offsets", .module = module});
    ASSERT_EQ(offsets.size(), 3);
    copy(stream, std::vector{10}, offsets.subview(1, 1));
    Kernel(gpu(), shift_in(module)).launch(stream, {{1}, {32}, 60000}, values, 2);
    module = {};
    std::vector<int> result(3);
    copy(stream, values, result);
    EXPECT_THAT(result, ::testing::ElementsAre(20, 20, 0));
  }
};

TEST_F(ModuleOnGpu, LoadsEachForm) {
  const int own = gpu().description().compute_capability;
  expect_shift(Module(kSource));
  expect_shift(Module(std::vector{compile_cuda(kSource, kCubin, own)}));
  expect_shift(Module(std::vector{compile_cuda(kSource, kPtx, 75)}));
}

TEST_F(ModuleOnGpu, FallsBackFromCodeThatTheDriverRefuses) {
  expect_shift(Module({{kPtx, 75, ".version 99.9\n.target sm_75\n"}}, kSource));
}

TEST_F(ModuleOnGpu, ChecksNamesAndTypes) {
  const Module module(kSource);
  EXPECT_ERROR(ValueError, "the module has no 'absent'",
               Kernel(gpu(), KernelSpec<>{.name = "absent", .module = module}));
  EXPECT_ERROR(ValueError, "[8, 8] bytes in the module, but of [8, 4]",
               Kernel(gpu(), KernelSpec<int*, int>{.name = "shift", .module = module}));
  EXPECT_ERROR(ValueError, "the module has no 'absent'",
               find_symbol(gpu(), SymbolSpec<int>{.name = "absent", .module = module}));
  EXPECT_ERROR(ValueError, "'offsets' has 12 bytes",
               find_symbol(gpu(), SymbolSpec<double>{.name = "offsets", .module = module}));
}

#endif

}  // namespace
}  // namespace skerry::testing
