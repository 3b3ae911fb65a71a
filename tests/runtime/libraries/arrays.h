// Test data, held in the widest type so that the references are not templates.
#pragma once

#include <cmath>
#include <complex>
#include <cstdint>
#include <limits>
#include <vector>

#include "skerry/runtime/buffer.h"
#include "skerry/runtime/parallel.h"
#include "skerry/runtime/transfer.h"
#include "support/library_places.h"

namespace skerry::testing {

using Wide = std::complex<double>;
using Values = std::vector<Wide>;

inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

template <class T>
inline constexpr double kTolerance = sizeof(std::real(T{})) == 4 ? 1e-5 : 1e-12;

/// In [-1, 1), and exact in float.
inline Values noise(int64_t size, bool real, uint32_t seed) {
  const auto next = [&] {
    seed = seed * 1664525 + 1013904223;
    return static_cast<double>(seed >> 12) * 0x1p-19 - 1;
  };
  Values values(size);
  for (Wide& value : values) value = {next(), real ? 0 : next()};
  return values;
}

template <class T>
T narrow(Wide value) {
  if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(value.real());
  } else {
    return T(value);
  }
}

template <class T>
Buffer<T> upload(const Stream& stream, const Values& values) {
  std::vector<T> host(values.size());
  for (size_t i = 0; i < host.size(); ++i) host[i] = narrow<T>(values[i]);
  Buffer<T> buffer(stream, std::ssize(host));
  copy(stream, host, buffer);
  return buffer;
}

template <class T>
std::vector<T> to_host(const Buffer<T>& buffer) {
  std::vector<T> host(buffer.size());
  copy(buffer.stream(), buffer, host);
  return host;
}

template <class T>
Values download(const Buffer<T>& buffer) {
  const std::vector<T> host = to_host(buffer);
  return {host.begin(), host.end()};
}

/// In the L2 norm. Where NaN is expected, as in padding, anything else is an infinite error.
inline double relative_error(const Values& actual, const Values& expected) {
  double error = 0;
  double norm = std::numeric_limits<double>::min();
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::isnan(expected[i].real())) {
      if (!std::isnan(actual[i].real())) return std::numeric_limits<double>::infinity();
    } else {
      error += std::norm(actual[i] - expected[i]);
      norm += std::norm(expected[i]);
    }
  }
  return std::sqrt(error / norm);
}

class ThreadCount {
 public:
  explicit ThreadCount(int count) { set_num_threads(count); }
  ThreadCount(const ThreadCount&) = delete;
  ThreadCount& operator=(const ThreadCount&) = delete;
  ~ThreadCount() { set_num_threads(previous_); }

 private:
  int previous_ = get_num_threads();
};

}  // namespace skerry::testing
