// OpenBLAS, kept to the calling thread. Skerry shares out the work itself, so that there is one
// thread pool, which follows `get_num_threads` and is safe after `fork`.
#pragma once

#include <mutex>
#include <string_view>

#include "runtime/libraries/shared_library.h"

namespace skerry::detail {

/// OpenBLAS has scratch for a fixed number of concurrent calls, 128 in common builds.
inline constexpr int kMaxOpenBlasCalls = 64;

/// Whether it can be loaded. If not, plain loops stand in for it.
bool has_openblas();

/// Loads it on first use.
const SharedLibrary& openblas(std::string_view op);

/// Every call into OpenBLAS is made while one of these lives. The library has been loaded.
class SerialOpenBlas {
 public:
  SerialOpenBlas();
  SerialOpenBlas(const SerialOpenBlas&) = delete;
  SerialOpenBlas& operator=(const SerialOpenBlas&) = delete;
  ~SerialOpenBlas();

 private:
  int previous_threads_ = 0;
  std::unique_lock<std::mutex> lock_;
};

}  // namespace skerry::detail
