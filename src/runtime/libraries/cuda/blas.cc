// Products through cuBLAS. It is column-major, so it sees each matrix transposed, and is asked for
// the transpose of c: op(b)' op(a)'.
#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include <bit>
#include <mutex>
#include <vector>

#include "base/fork.h"
#include "runtime/cuda/calls.h"
#include "runtime/libraries/blas.h"
#include "runtime/libraries/shared_library.h"
#include "runtime/libraries/workspace.h"
#include "skerry/runtime/operation.h"

namespace skerry::detail {
namespace {

using blas::Transpose;

struct Cublas {
  std::string_view first_op;
  const SharedLibrary library{
      first_op, fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR),
      fmt::format("cuBLAS from the CUDA {} toolkit", CUDART_VERSION / 1000)};
  SKERRY_IMPORT(library, cublasCreate_v2);
  SKERRY_IMPORT(library, cublasGetStatusString);
  SKERRY_IMPORT(library, cublasSetMathMode);
  SKERRY_IMPORT(library, cublasSetStream_v2);
  SKERRY_IMPORT(library, cublasSetWorkspace_v2);
  SKERRY_IMPORT(library, cublasSgemv_v2);
  SKERRY_IMPORT(library, cublasDgemv_v2);
  SKERRY_IMPORT(library, cublasCgemv_v2);
  SKERRY_IMPORT(library, cublasZgemv_v2);
  SKERRY_IMPORT(library, cublasSgemmStridedBatched);
  SKERRY_IMPORT(library, cublasDgemmStridedBatched);
  SKERRY_IMPORT(library, cublasCgemmStridedBatched);
  SKERRY_IMPORT(library, cublasZgemmStridedBatched);

  void check(cublasStatus_t status, std::string_view op) const {
    if (status == CUBLAS_STATUS_ALLOC_FAILED) fail<MemoryError>(op, "cuBLAS is out of memory");
    if (status != CUBLAS_STATUS_SUCCESS) {
      fail<DeviceError>(op, "cuBLAS failed: {}", cublasGetStatusString(status));
    }
  }
};

/// A device's handle. Its stream and workspace are state, so a call holds the mutex while it
/// queues.
struct Handle {
  std::mutex mutex;
  cublasHandle_t handle = nullptr;
};

struct Handles {
  std::vector<Handle> by_ordinal = std::vector<Handle>(find_platform("cuda").device_count());
};

cublasOperation_t cublas_code(Transpose transpose) {
  if (transpose == Transpose::kNo) return CUBLAS_OP_N;
  return transpose == Transpose::kYes ? CUBLAS_OP_T : CUBLAS_OP_C;
}

/// `Native` is cuBLAS's name for `T`.
template <class T, class Native, class Gemv, class Gemm>
cublasStatus_t call(cublasHandle_t handle, const Product& p, Gemv gemv, Gemm gemm) {
  const auto alpha = std::bit_cast<Native>(scalar_as<T>(p.alpha));
  const auto beta = std::bit_cast<Native>(scalar_as<T>(p.beta));
  const auto* a = static_cast<const Native*>(p.a.data);
  const auto* b = static_cast<const Native*>(p.b.data);
  auto* c = static_cast<Native*>(p.c.data);
  // Seen by columns, a conjugate transpose is a plain conjugate, which gemv lacks.
  if (p.count == 1 && p.is_matrix_vector() && p.a.transpose != Transpose::kConjugate) {
    const bool plain = p.a.transpose == Transpose::kNo;
    return gemv(handle, plain ? CUBLAS_OP_T : CUBLAS_OP_N, plain ? p.k : p.m, plain ? p.m : p.k,
                &alpha, a, p.a.row_stride, b, p.b.row_stride, &beta, c, p.c.row_stride);
  }
  return gemm(handle, cublas_code(p.b.transpose), cublas_code(p.a.transpose), p.n, p.m, p.k, &alpha,
              b, p.b.row_stride, p.b.batch_stride, a, p.a.row_stride, p.a.batch_stride, &beta, c,
              p.c.row_stride, p.c.batch_stride, p.count);
}

cublasStatus_t call(const Cublas& api, cublasHandle_t handle, const Product& p) {
  switch (p.dtype) {
    case DType::kFloat32:
      return call<float, float>(handle, p, api.cublasSgemv_v2, api.cublasSgemmStridedBatched);
    case DType::kFloat64:
      return call<double, double>(handle, p, api.cublasDgemv_v2, api.cublasDgemmStridedBatched);
    case DType::kComplex64:
      return call<std::complex<float>, cuComplex>(handle, p, api.cublasCgemv_v2,
                                                  api.cublasCgemmStridedBatched);
    default:
      return call<std::complex<double>, cuDoubleComplex>(handle, p, api.cublasZgemv_v2,
                                                         api.cublasZgemmStridedBatched);
  }
}

}  // namespace

void multiply_on_cuda(const Context& context, const Product& product) {
  const std::string_view op = product.op;
  static const Cublas api{op};
  const Device& device = context.device();
  // The sizes that cuBLAS's manual recommends.
  const size_t workspace_bytes = size_t{device.description().compute_capability >= 90 ? 32U : 4U}
                                 << 20;
  Workspace workspace(context, workspace_bytes);

  const CurrentDevice current(device);
  auto& [mutex, handle] = immortal<Handles>().by_ordinal[device.ordinal()];
  const std::lock_guard lock(mutex);
  if (handle == nullptr) {
    cublasHandle_t created = nullptr;
    api.check(api.cublasCreate_v2(&created), op);
    api.check(api.cublasSetMathMode(created, CUBLAS_DEFAULT_MATH), op);  // No TF32.
    handle = created;
  }
  // In this order, since setting the stream resets the workspace.
  api.check(api.cublasSetStream_v2(handle, cuda_handle(context.stream())), op);
  api.check(api.cublasSetWorkspace_v2(handle, workspace.data(), workspace_bytes), op);
  api.check(call(api, handle, product), op);
}

}  // namespace skerry::detail
