#pragma once

namespace skerry::simd {

/// Keeps the calling thread's float32 FMA units busy for a few milliseconds. Returns the
/// floating-point operations done.
double run_at_peak();

}  // namespace skerry::simd
