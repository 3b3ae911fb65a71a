// Random numbers from the counter-based generator Philox4x32-10.
//
// Each call queues a fill of `out` and returns the state that follows it. Uniform numbers have the
// same bits on every device and at any thread count. Normal ones can differ between the CPU and a
// GPU by the rounding of their logarithms and sines.
#pragma once

#include <complex>
#include <cstdint>

#include "skerry/base/api.h"
#include "skerry/runtime/buffer.h"
#include "skerry/runtime/stream.h"

namespace skerry {

/// A place in a sequence of 128-bit blocks. A block makes 16 bytes of output, and a call uses whole
/// blocks.
struct RandomState {
  uint64_t seed = 0;         ///< Philox's key.
  uint64_t offset = 0;       ///< In blocks: the low half of its counter. It wraps.
  uint64_t subsequence = 0;  ///< The high half. Each gives an independent sequence.
};

/// Philox's own words.
SKERRY_API RandomState fill_uniform(const Stream& stream, BufferView<uint32_t> out,
                                    RandomState state);

/// In [0, 1), as are both parts of a complex number.
SKERRY_API RandomState fill_uniform(const Stream& stream, BufferView<float> out, RandomState state);
SKERRY_API RandomState fill_uniform(const Stream& stream, BufferView<double> out,
                                    RandomState state);
SKERRY_API RandomState fill_uniform(const Stream& stream, BufferView<std::complex<float>> out,
                                    RandomState state);
SKERRY_API RandomState fill_uniform(const Stream& stream, BufferView<std::complex<double>> out,
                                    RandomState state);

/// `mean` and `stddev` are finite, and `stddev` is not negative.
SKERRY_API RandomState fill_normal(const Stream& stream, BufferView<float> out, RandomState state,
                                   float mean = 0, float stddev = 1);
SKERRY_API RandomState fill_normal(const Stream& stream, BufferView<double> out, RandomState state,
                                   double mean = 0, double stddev = 1);

}  // namespace skerry
