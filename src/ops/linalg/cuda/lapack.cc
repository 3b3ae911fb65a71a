// LU through cuSOLVER, a matrix at a time.
#include <cuda_runtime_api.h>
#include <cusolverDn.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include "base/fork.h"
#include "ops/linalg/lapack.h"
#include "runtime/cuda/calls.h"
#include "runtime/libraries/shared_library.h"
#include "runtime/libraries/workspace.h"
#include "skerry/runtime/buffer.h"

namespace skerry::dense {
namespace {

struct Cusolver {
  std::string_view first_op;
  const detail::SharedLibrary library{
      first_op, fmt::format("libcusolver.so.{}", CUSOLVER_VER_MAJOR),
      fmt::format("cuSOLVER from the CUDA {} toolkit", CUDART_VERSION / 1000)};
  SKERRY_IMPORT(library, cusolverDnCreate);
  SKERRY_IMPORT(library, cusolverDnSetStream);
  SKERRY_IMPORT(library, cusolverDnSgetrf_bufferSize);
  SKERRY_IMPORT(library, cusolverDnDgetrf_bufferSize);
  SKERRY_IMPORT(library, cusolverDnCgetrf_bufferSize);
  SKERRY_IMPORT(library, cusolverDnZgetrf_bufferSize);
  SKERRY_IMPORT(library, cusolverDnSgetrf);
  SKERRY_IMPORT(library, cusolverDnDgetrf);
  SKERRY_IMPORT(library, cusolverDnCgetrf);
  SKERRY_IMPORT(library, cusolverDnZgetrf);
  SKERRY_IMPORT(library, cusolverDnSgetrs);
  SKERRY_IMPORT(library, cusolverDnDgetrs);
  SKERRY_IMPORT(library, cusolverDnCgetrs);
  SKERRY_IMPORT(library, cusolverDnZgetrs);
};

const Cusolver& cusolver(std::string_view op) {
  static const Cusolver api{op};
  return api;
}

void check(cusolverStatus_t status, std::string_view op) {
  if (status == CUSOLVER_STATUS_ALLOC_FAILED) fail<MemoryError>(op, "cuSOLVER is out of memory");
  if (status != CUSOLVER_STATUS_SUCCESS) {
    fail<DeviceError>(op, "cuSOLVER failed with status {}", static_cast<int>(status));
  }
}

/// A device's handle. Its stream is state, so a call holds the mutex while it queues.
struct Handle {
  std::mutex mutex;
  cusolverDnHandle_t handle = nullptr;
};

struct Handles {
  std::vector<Handle> by_ordinal = std::vector<Handle>(find_platform("cuda").device_count());
};

/// Calls `body(handle, T(), scratch_size, getrf, getrs)` with cuSOLVER's type `T` for `dtype`.
template <class Body>
void with_routines(const Context& context, std::string_view op, DType dtype, const Body& body) {
  const Cusolver& api = cusolver(op);
  const detail::CurrentDevice current(context.device());
  auto& [mutex, handle] = immortal<Handles>().by_ordinal[context.device().ordinal()];
  const std::lock_guard lock(mutex);
  if (handle == nullptr) {
    cusolverDnHandle_t created = nullptr;
    check(api.cusolverDnCreate(&created), op);
    handle = created;
  }
  check(api.cusolverDnSetStream(handle, detail::cuda_handle(context.stream())), op);
  switch (dtype) {
    case DType::kFloat32:
      return body(handle, float(), api.cusolverDnSgetrf_bufferSize, api.cusolverDnSgetrf,
                  api.cusolverDnSgetrs);
    case DType::kFloat64:
      return body(handle, double(), api.cusolverDnDgetrf_bufferSize, api.cusolverDnDgetrf,
                  api.cusolverDnDgetrs);
    case DType::kComplex64:
      return body(handle, cuComplex(), api.cusolverDnCgetrf_bufferSize, api.cusolverDnCgetrf,
                  api.cusolverDnCgetrs);
    default:
      return body(handle, cuDoubleComplex(), api.cusolverDnZgetrf_bufferSize, api.cusolverDnZgetrf,
                  api.cusolverDnZgetrs);
  }
}

}  // namespace

void run_lapack(OnCuda /*on*/, const Context& context, const Factorisation& job) {
  const int64_t steps = std::min(job.rows, job.columns);
  const auto factor = [&]<class T>(auto handle, T, auto scratch_size, auto getrf, auto /*getrs*/) {
    auto* matrices = static_cast<T*>(job.matrices);
    int size = 0;
    check(scratch_size(handle, job.rows, job.columns, matrices, job.rows, &size), job.op);
    detail::Workspace scratch(context, size * sizeof(T));
    for (int64_t item = 0; item < job.count; ++item) {
      check(getrf(handle, job.rows, job.columns, matrices + item * job.rows * job.columns, job.rows,
                  static_cast<T*>(scratch.data()), job.pivots + item * steps, job.info + item),
            job.op);
    }
  };
  with_routines(context, job.op, job.dtype, factor);
}

void run_lapack(OnCuda /*on*/, const Context& context, const Substitution& job) {
  auto info = Buffer<int>::scalar(context);  // It reports only bad arguments.
  const auto solve = [&]<class T>(auto handle, T, auto /*size*/, auto /*getrf*/, auto getrs) {
    auto* sides = static_cast<T*>(job.sides);
    for (const int64_t factor : job.factors) {
      check(getrs(handle, CUBLAS_OP_N, job.rows, job.columns,
                  static_cast<const T*>(job.lu) + factor * job.rows * job.rows, job.rows,
                  job.pivots + factor * job.rows, sides, job.rows, info.data()),
            job.op);
      sides += int64_t{job.rows} * job.columns;
    }
  };
  with_routines(context, job.op, job.dtype, solve);
}

}  // namespace skerry::dense
