#include "runtime/libraries/cpu/openblas.h"

#include "base/fork.h"

namespace skerry::detail {
namespace {

constexpr const char* kFile = "libopenblas.so.0";

/// The results of `openblas_get_parallel`.
enum class Build : uint8_t { kSerial = 0, kPthreads = 1, kOpenMp = 2 };

struct OpenBlas {
  explicit OpenBlas(std::string_view op)
      : library(op, kFile, "OpenBLAS (libopenblas0-openmp on Debian and Ubuntu)"),
        build(static_cast<Build>(library.function<int()>("openblas_get_parallel")())) {
    if (build == Build::kOpenMp) {
      get_threads = openmp_function<int()>("omp_get_max_threads");
      set_threads = openmp_function<void(int)>("omp_set_num_threads");
    } else if (build == Build::kPthreads) {
      // This build has only a setting for the whole process.
      library.function<void(int)>("openblas_set_num_threads")(1);
    }
  }

  /// A process may hold several OpenMP runtimes. This looks where the loader did for OpenBLAS:
  /// among the global symbols, and then in the library's own dependencies.
  template <class Function>
  Function* openmp_function(const char* name) const {
    void* global = dlsym(dlopen(nullptr, RTLD_NOW), name);
    return global != nullptr ? reinterpret_cast<Function*>(global)
                             : library.function<Function>(name);
  }

  SharedLibrary library;
  Build build;
  int (*get_threads)() = nullptr;  // Of the calling thread alone.
  void (*set_threads)(int) = nullptr;
};

const OpenBlas& loaded(std::string_view op = "OpenBLAS") {
  static const OpenBlas instance(op);
  return instance;
}

}  // namespace

bool has_openblas() {
  static const bool is_there = dlopen(kFile, RTLD_NOW | RTLD_LOCAL) != nullptr;
  return is_there;
}

const SharedLibrary& openblas(std::string_view op) { return loaded(op).library; }

SerialOpenBlas::SerialOpenBlas() {
  const OpenBlas& blas = loaded();
  if (blas.build == Build::kOpenMp) {
    previous_threads_ = blas.get_threads();
    blas.set_threads(1);
  } else if (blas.build == Build::kSerial) {
    // By default this build does not lock its scratch memory.
    struct SerialBuildMutex : ForkSafeMutex {};
    lock_ = std::unique_lock<std::mutex>(immortal<SerialBuildMutex>());
  }
}

SerialOpenBlas::~SerialOpenBlas() {
  if (previous_threads_ > 0) loaded().set_threads(previous_threads_);
}

}  // namespace skerry::detail
